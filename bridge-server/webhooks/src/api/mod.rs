//! The management routes.

mod deliveries;
mod endpoints;
mod refusal;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Path, Request, State},
    http::request::Parts,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::refusal::Refusal;
use crate::{app::App, endpoint::Endpoint, error::Error};

type Answer = Result<Json<Value>, Refusal>;

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(endpoints::list).post(endpoints::create))
        .route("/{endpoint}", get(endpoints::show).patch(endpoints::edit).delete(endpoints::delete))
        .route("/{endpoint}/rotate", post(endpoints::rotate))
        .route("/{endpoint}/test", post(deliveries::test))
        .route("/{endpoint}/deliveries", get(deliveries::list))
        .route("/{endpoint}/deliveries/{delivery}/redeliver", post(deliveries::redeliver))
        .route("/{endpoint}/redeliver", post(deliveries::redeliver_failed))
        .fallback(|| async { Refusal::no_route() })
        .method_not_allowed_fallback(|| async { Refusal::wrong_method() })
        .layer(middleware::from_fn(run_to_completion))
        .with_state(app)
}

/// A client that hangs up must not stop a handler between its write and telling the couriers.
async fn run_to_completion(request: Request<Body>, next: Next) -> Response {
    tokio::spawn(next.run(request)).await.unwrap_or_else(|_| Refusal::from(Error::NoAnswer).into_response())
}

type AppState = State<Arc<App>>;

/// The endpoint that the path names.
struct Named(Endpoint);

impl FromRequestParts<Arc<App>> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Segments {
            endpoint: String,
        }
        let Path(Segments { endpoint }) =
            Path::from_request_parts(parts, app).await.map_err(|rejection| rejection.body_text())?;
        app.endpoint(&endpoint).await?.map(Self).ok_or_else(Refusal::no_endpoint)
    }
}

/// A JSON body under any content type, so that `curl -d` works. No body reads as `{}`.
struct Input<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = Bytes::from_request(request, state).await?;
        let json = if body.is_empty() { b"{}" } else { body.trim_ascii_start() };
        if !json.starts_with(b"{") {
            return Err("the body must be a JSON object".to_owned().into());
        }
        Ok(Self(serde_json::from_slice(json).map_err(|error| format!("the body is not valid: {error}"))?))
    }
}
