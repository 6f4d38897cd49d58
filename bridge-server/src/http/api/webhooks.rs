//! Hands `/apps/{id}/webhooks/…` and `/apps/{id}/push/…` to the routes of that app's outbox.

use axum::{Extension, Router, extract::Request, response::Response};
use tower::ServiceExt;

use super::Caller;

pub async fn manage(Extension(Caller { app, .. }): Extension<Caller>, request: Request) -> Response {
    nested(app.webhooks.router(), request).await
}

pub async fn manage_push(Extension(Caller { app, .. }): Extension<Caller>, request: Request) -> Response {
    nested(app.webhooks.push_router(), request).await
}

/// Serves what follows `/apps/{id}/NAME`. Apps come and go, so their routers cannot be nested in advance.
async fn nested(router: Router, mut request: Request) -> Response {
    let rest = request.uri().path().splitn(5, '/').nth(4).unwrap_or_default();
    let uri = format!("/{rest}?{}", request.uri().query().unwrap_or_default());
    *request.uri_mut() = uri.parse().expect("part of a valid URI");
    // The outer route's parameters would be taken for the inner one's.
    request.extensions_mut().clear();
    let Ok(response) = router.oneshot(request).await;
    response
}
