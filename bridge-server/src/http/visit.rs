//! The guard on the routes that pages use: it finds the app, applies the cross-site rules, and answers preflights.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tabwire_protocol::link;

use super::{app_segment, streams};
use crate::{
    app::App,
    auth::{Site, Viewer},
    bridge::Bridge,
    diagnosis::Subject,
    refusal::{Cause, Result},
};

#[derive(Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub viewer: Viewer,
}

pub async fn guard(State(bridge): State<Arc<Bridge>>, mut request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let app = bridge.app_with_key(app_segment(request.uri().path()));
    let (site, mut response) = match &app {
        Err(refusal) if refusal.cause.is_temporary() && request.method() == Method::GET => {
            bridge.refusals_at(request.uri().path()).record(refusal, Subject::default());
            (Site::Anonymous, streams::refusal_response(refusal))
        }
        Err(unknown) if request.method() != Method::OPTIONS => (Site::Anonymous, unknown.clone().into_response()),
        // The preflight passes, so that the page gets to read which key was wrong.
        Err(_) => (Site::Anonymous, preflight(request.headers())),
        Ok(app) => match site(app, request.headers()) {
            Err(refusal) => (Site::Refused, refusal.into_response()),
            Ok(site) if request.method() == Method::OPTIONS => (site, preflight(request.headers())),
            Ok(site) => {
                let visit = Visit { app: app.clone(), viewer: Viewer::of(request.headers(), site) };
                request.extensions_mut().insert(visit);
                (site, next.run(request).await)
            }
        },
    };
    allow(response.headers_mut(), site, origin);
    response
}

/// Fails for a site that `allowed_origins` leaves out.
pub fn site(app: &App, headers: &HeaderMap) -> Result<Site> {
    match Site::of(headers, app.settings().config.allowed_origins.as_deref()) {
        Site::Refused => Err(Cause::Forbidden.because("this page's origin is not in the app's allowed_origins")),
        site => Ok(site),
    }
}

pub fn preflight(request: &HeaderMap) -> Response {
    let headers =
        request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).map(|h| [(header::ACCESS_CONTROL_ALLOW_HEADERS, h)]);
    let rest = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"), (header::ACCESS_CONTROL_MAX_AGE, "7200")];
    (StatusCode::NO_CONTENT, headers, rest, ()).into_response()
}

pub fn allow(response: &mut HeaderMap, site: Site, origin: Option<HeaderValue>) {
    response.insert(header::VARY, HeaderValue::from_static("Origin"));
    let origin = match (site, origin) {
        (Site::Refused, _) | (_, None) => return,
        (Site::Anonymous, _) => HeaderValue::from_static("*"),
        (Site::Trusted, Some(origin)) => {
            response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            origin
        }
    };
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(link::EXPOSED_HEADERS));
}
