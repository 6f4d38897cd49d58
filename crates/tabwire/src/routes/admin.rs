//! `/admin/…`: the routes that act on the whole node, or the whole cluster.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderValue, header::CACHE_CONTROL},
    middleware::Next,
    response::Response,
};
use tabwire_bridge::{bearer, http::read_body};
use tabwire_common::{
    refusal::{Cause, Result},
    secret::Secret,
};

use crate::node::Node;

pub async fn guard(
    State((node, console_token)): State<(Arc<Node>, Option<Secret>)>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let config = Arc::clone(&node.config());
    let Some(token) = config.admin_token.as_ref().or(console_token.as_ref()) else {
        return Err(Cause::Forbidden.because("the admin API is off; set admin_token to turn it on"));
    };
    if !bearer(request.headers()).is_some_and(|given| token.matches(given)) {
        return Err(Cause::Unauthorized.because("the bearer token is missing, or is not the admin_token"));
    }
    let (parts, body) = request.into_parts();
    let body = read_body(body, &config.limits).await?;
    let mut response = next.run(Request::from_parts(parts, body.into())).await;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

pub async fn proxy(State(node): State<Arc<Node>>) -> Result<Json<tabwire_proxy::Status>> {
    let proxy = node.proxy.as_ref().ok_or_else(|| Cause::NotFound.because("this node has no proxy"))?;
    Ok(Json(proxy.status()))
}
