//! The guard on the routes that servers use: it finds the app, checks the signature or the token, and records refusals.

use std::sync::Arc;

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::{Request, State},
    http::{Method, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use super::{api, app_segment, read_body};
use crate::{
    app::App,
    auth::{ApiRequest, SignedQuery, bearer},
    bridge::{Bridge, Listing},
    clock,
    diagnosis::Subject,
    refusal::{Cause, Refusal, Result},
};

/// A refused body is searched for its channels only up to this size.
const SEARCHED_BYTES: usize = 128 << 10;

/// A request that has proved itself to an app.
#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    /// It showed the `api_token`, so it is a person or a script and not a Pusher SDK.
    pub is_bearer: bool,
}

pub async fn guard(State(bridge): State<Arc<Bridge>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let (caller, body) = match authorize(&bridge, &parts, body).await {
        Ok(authorized) => authorized,
        Err(refused) => return refused,
    };
    let uri = parts.uri.clone();
    parts.extensions.insert(caller);
    let response = next.run(Request::from_parts(parts, body.clone().into())).await;
    record(&bridge, &uri, &body, response)
}

pub fn is_publish(request: &Request) -> bool {
    let route = request.uri().path().strip_prefix("/apps/").and_then(|rest| rest.split_once('/'));
    request.method() == Method::POST && route.is_some_and(|(id, route)| !id.is_empty() && route == "events")
}

/// Does what the router would. Most requests are publishes, and its layers would add a tenth to their cost.
pub async fn publish(bridge: &Bridge, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let (caller, body) = match authorize(bridge, &parts, body).await {
        Ok(authorized) => authorized,
        Err(refused) => return refused,
    };
    let response = api::events::publish(Extension(caller), body.clone()).await.into_response();
    record(bridge, &parts.uri, &body, response)
}

/// Reads the body, and checks who sent it. A refusal is recorded.
async fn authorize(bridge: &Bridge, parts: &Parts, body: Body) -> Result<(Caller, Bytes), Response> {
    let refuse = |body: &[u8], refusal: Refusal| record(bridge, &parts.uri, body, refusal.into_response());
    let app = find(bridge, &parts.uri, Listing::running).flatten().map_err(|refusal| refuse(&[], refusal))?;
    let body = read_body(body, &app.settings().limits).await.map_err(|refusal| refuse(&[], refusal))?;
    let is_bearer = check(&app, parts, &body).map_err(|refusal| refuse(&body, refusal))?;
    Ok((Caller { app, is_bearer }, body))
}

/// If the response is a refusal, records it for the app, with the channels that the request named.
fn record(bridge: &Bridge, uri: &axum::http::Uri, body: &[u8], mut response: Response) -> Response {
    if !response.status().is_success()
        && let Ok(refusals) = find(bridge, uri, |listing| bridge.refusals.of_app(&listing.config.id))
        // It is taken out, so that the node does not record it again.
        && let Some(refusal) = response.extensions_mut().remove::<Refusal>()
    {
        refusals.record(&refusal, Subject { channel: channels_in(body), ..Subject::default() });
    }
    response
}

fn find<T>(bridge: &Bridge, uri: &axum::http::Uri, read: impl FnOnce(&Listing) -> T) -> Result<T> {
    let directory = bridge.directory();
    if uri.path().starts_with("/apps/") {
        return directory.with_id(app_segment(uri.path())).map(read);
    }
    let query = SignedQuery::parse(uri.query().unwrap_or_default());
    directory.with_key(query.get("auth_key").unwrap_or_default()).map(read).map_err(|refusal| match refusal.cause {
        Cause::NotFound => Cause::Unauthorized.because("auth_key is missing, or is no app's key"),
        _ => refusal,
    })
}

/// True for a bearer token, and false for a signature.
fn check(app: &App, parts: &Parts, body: &[u8]) -> Result<bool> {
    let path = parts.uri.path();
    let query = parts.uri.query().unwrap_or_default();
    match bearer(&parts.headers) {
        Some(given) if app.settings().config.accepts_token(given) => Ok(true),
        // A proxy in front may have a bearer token of its own.
        Some(_) if !query.contains("auth_signature") => {
            Err(Cause::Unauthorized.because("the bearer token is not this app's api_token, or it has none"))
        }
        _ => {
            let request = ApiRequest { method: parts.method.as_str(), path, query, body };
            app.settings().signer.verify_request(request, clock::now().as_secs()).map(|()| false)
        }
    }
}

fn channels_in(body: &[u8]) -> Option<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        channel: Option<String>,
        channels: Vec<String>,
        batch: Vec<Named>,
    }
    let named: Named = serde_json::from_slice(body.get(..SEARCHED_BYTES).unwrap_or(body)).ok()?;
    let batched = named.batch.into_iter().filter_map(|event| event.channel);
    let names: Vec<String> = named.channel.into_iter().chain(named.channels).chain(batched).collect();
    Some(names.join(" ")).filter(|names| !names.is_empty())
}
