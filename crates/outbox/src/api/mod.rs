//! The management routes.

mod deliveries;
mod devices;
mod endpoints;

use std::{sync::Arc, time::Duration};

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
use tabwire_common::refusal::{Cause, Refusal};

use crate::{
    app::App,
    endpoint::Endpoint,
    error::{Error, invalid},
};

/// The caller waits for a test, and must have its answer before the bridge's own limit on a request.
const MAX_TEST_TIME: Duration = Duration::from_secs(8);
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

type Answer = Result<Json<Value>, Refusal>;

pub fn webhooks(app: Arc<App>) -> Router {
    let routes = Router::new()
        .route("/", get(endpoints::list).post(endpoints::create))
        .route("/{endpoint}", get(endpoints::show).patch(endpoints::edit).delete(endpoints::delete))
        .route("/{endpoint}/rotate", post(endpoints::rotate))
        .route("/{endpoint}/test", post(deliveries::test))
        .route("/{endpoint}/deliveries", get(deliveries::list))
        .route("/{endpoint}/deliveries/{delivery}/redeliver", post(deliveries::redeliver))
        .route("/{endpoint}/redeliver", post(deliveries::redeliver_failed));
    finish(routes, app)
}

pub fn push(app: Arc<App>) -> Router {
    finish(devices::routes(), app)
}

fn finish(routes: Router<Arc<App>>, app: Arc<App>) -> Router {
    routes
        .fallback(async || Cause::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || Cause::MethodNotAllowed.because("this route does not take that method"))
        .layer(middleware::from_fn(run_to_completion))
        .with_state(app)
}

fn no_endpoint() -> Refusal {
    Cause::NotFound.because("this app has no such webhook endpoint")
}

fn page_size(limit: Option<usize>) -> Result<usize, Refusal> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(limit),
        limit => Err(invalid(format!("limit must be from 1 to {MAX_PAGE}, not {limit}"))),
    }
}

fn test_timeout(app: &App) -> Duration {
    app.config().timeout().min(MAX_TEST_TIME)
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
            Path::from_request_parts(parts, app).await.map_err(|rejection| invalid(rejection.body_text()))?;
        app.endpoint(&endpoint).await?.map(Self).ok_or_else(no_endpoint)
    }
}

/// A JSON body under any content type, so that `curl -d` works. No body reads as `{}`.
struct Input<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = Bytes::from_request(request, state).await.map_err(|rejection| invalid(rejection.body_text()))?;
        let json = if body.is_empty() { b"{}" } else { body.trim_ascii_start() };
        if !json.starts_with(b"{") {
            return Err(invalid("the body must be a JSON object"));
        }
        Ok(Self(serde_json::from_slice(json).map_err(|error| invalid(format!("the body is not valid: {error}")))?))
    }
}
