//! `GET /apps/{id}/lookup`.

use axum::{Extension, Json};

use super::{Caller, Params};
use crate::{app::Lookup, refusal::Result};

pub async fn find(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Json<Lookup>> {
    app.look_up(params.get("q")).await.map(Json)
}
