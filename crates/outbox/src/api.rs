//! What the management routes of webhooks and of Web Push share.

use std::time::Duration;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{FromRequest, Query, Request, rejection::QueryRejection},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tabwire_common::refusal::{Cause, Refusal};

use crate::{
    error::{Error, invalid},
    queue::{CHUNK, Outcome, Queues},
};

/// The caller waits for a test, and must have its answer before the bridge's own limit on a request.
const MAX_TEST_TIME: Duration = Duration::from_secs(8);
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;
/// The most attempts that one request looks through for those of an outcome.
const MAX_SEARCHED: usize = 10_000;

pub type Answer = Result<Json<Value>, Refusal>;
pub type PageQuery = Result<Query<Page>, QueryRejection>;

/// Other parameters pass, since a signed request has its `auth_*` here.
#[derive(Deserialize)]
pub struct Page {
    limit: Option<usize>,
    before: Option<i64>,
    outcome: Option<Filter>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Filter {
    Delivered,
    /// Whether or not it will be retried.
    Failed,
}

pub fn finish(routes: Router) -> Router {
    routes
        .fallback(async || Cause::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || Cause::MethodNotAllowed.because("this route does not take that method"))
        .layer(middleware::from_fn(run_to_completion))
}

pub async fn read_log(queues: &Queues, log: &str, page: PageQuery) -> Answer {
    let Query(Page { limit, mut before, outcome }) = page.map_err(|rejection| invalid(rejection.body_text()))?;
    let limit = page_size(limit)?;
    let step = if outcome.is_some() { CHUNK as usize } else { limit + 1 };
    let mut attempts = Vec::new();
    'search: for _ in 0..MAX_SEARCHED / step {
        let rows = queues.store.log(log, before, step).await?;
        let is_last = rows.len() < step;
        for (position, attempt) in rows {
            if attempts.len() == limit {
                break 'search;
            }
            before = Some(position);
            if outcome.is_none_or(|wanted| (wanted == Filter::Delivered) == (attempt.outcome == Outcome::Delivered)) {
                attempts.push(attempt);
            }
        }
        if is_last {
            before = None;
            break;
        }
    }
    Ok(Json(json!({ "deliveries": attempts, "next": before.map(|position| position.to_string()) })))
}

pub fn page_size(limit: Option<usize>) -> Result<usize, Refusal> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(limit),
        limit => Err(invalid(format!("limit must be from 1 to {MAX_PAGE}, not {limit}"))),
    }
}

pub fn test_timeout(queues: &Queues) -> Duration {
    queues.config().timeout().min(MAX_TEST_TIME)
}

/// A client that hangs up must not stop a handler between its write and telling the couriers.
async fn run_to_completion(request: Request<Body>, next: Next) -> Response {
    tokio::spawn(next.run(request)).await.unwrap_or_else(|_| Refusal::from(Error::NoAnswer).into_response())
}

/// A JSON body under any content type, so that `curl -d` works. No body reads as `{}`.
pub struct Input<T>(pub T);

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
