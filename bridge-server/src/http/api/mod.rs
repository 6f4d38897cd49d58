//! Pusher's HTTP API, and the few routes that the console and the command line add to it.

pub mod channels;
pub mod console;
pub mod events;
mod info;
pub mod users;

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{FromRequestParts, OriginalUri, RawPathParams, Request, State},
    http::request::Parts,
    middleware::Next,
    response::Response,
};

use crate::{
    app::App,
    auth::{ApiRequest, SignedQuery, bearer},
    bridge::Bridge,
    clock,
    http::{app_segment, read_body},
    refusal::{Cause, Refusal, Result},
};

/// A request that has proved itself to an app.
#[derive(Clone)]
pub struct Caller {
    app: Arc<App>,
    /// It showed the `api_token`, so it is a person or a script and not a Pusher SDK.
    is_bearer: bool,
}

pub async fn guard(
    State(bridge): State<Arc<Bridge>>,
    OriginalUri(uri): OriginalUri,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (path, query) = (uri.path(), uri.query().unwrap_or_default());
    let app = if path.starts_with("/apps/") {
        bridge.app_with_id(app_segment(path))?
    } else {
        let unknown = |_| Cause::Unauthorized.because("auth_key is missing, or is no app's key");
        bridge.app_with_key(SignedQuery::parse(query).get("auth_key").unwrap_or_default()).map_err(unknown)?
    };
    let (mut parts, body) = request.into_parts();
    let body = read_body(body, &app.limits).await?;
    let is_bearer = match (bearer(&parts.headers), &app.config.api_token) {
        (Some(given), Some(token)) if token.matches(given) => true,
        // A proxy in front may have a bearer token of its own.
        (Some(_), _) if !query.contains("auth_signature") => {
            return Err(Cause::Unauthorized.because("the bearer token is not this app's api_token, or it has none"));
        }
        _ => {
            let request = ApiRequest { method: parts.method.as_str(), path, query, body: &body };
            app.signer.verify_request(request, clock::now().as_secs()).map(|()| false)?
        }
    };
    parts.extensions.insert(Caller { app: app.clone(), is_bearer });
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

/// A request's query and path parameters, decoded. Names are in lower case, as a signature reads them.
pub struct Params(HashMap<String, String>);

impl Params {
    /// Empty if absent.
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = RawPathParams::from_request_parts(parts, state).await.map_err(|e| Cause::BadRequest.because(e))?;
        let query = SignedQuery::parse(parts.uri.query().unwrap_or_default());
        Ok(Self(query.pairs().chain(&path).map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect()))
    }
}
