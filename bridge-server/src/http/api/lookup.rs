//! `GET /apps/{id}/lookup`.

use axum::{Extension, Json};

use super::{Caller, Params};
use crate::app::Lookup;

/// No user's id or channel's name is this long, so the rest of a longer text changes nothing.
const MAX_QUERY_BYTES: usize = 1024;

pub async fn find(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Json<Lookup> {
    let text = params.get("q");
    Json(app.peers.look_up(&text[..text.floor_char_boundary(MAX_QUERY_BYTES)]).await)
}
