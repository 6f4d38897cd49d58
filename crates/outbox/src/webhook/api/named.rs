//! What a route is given: the app's endpoints, and the one that its path names.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Path, State},
    http::request::Parts,
};
use serde::Deserialize;
use tabwire_common::refusal::{Cause, Refusal};

use crate::{
    error::invalid,
    webhook::{delivery::Endpoints, endpoint::Endpoint},
};

pub type AppState = State<Arc<Endpoints>>;

pub struct Named(pub Endpoint);

impl FromRequestParts<Arc<Endpoints>> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Endpoints>) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Segments {
            endpoint: String,
        }
        let Path(Segments { endpoint }) =
            Path::from_request_parts(parts, app).await.map_err(|rejection| invalid(rejection.body_text()))?;
        app.directory.get(&endpoint).await?.map(Self).ok_or_else(no_endpoint)
    }
}

pub fn no_endpoint() -> Refusal {
    Cause::NotFound.because("this app has no such webhook endpoint")
}
