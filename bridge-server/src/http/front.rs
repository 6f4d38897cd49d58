//! Where every request arrives, whatever its protocol.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::Request,
    http::{Method, header},
    response::{IntoResponse, Response},
};
use tabwire_proxy::{Peer, Proxy};
use tower::ServiceExt;

use super::{api, api_guard, routes::router, status, takeover};
use crate::{
    bridge::Bridge,
    demo::PlainApp,
    diagnosis::{AppRefusals, Subject},
    refusal::{Cause, Refusal},
    transport::refused_stream,
};

/// Where the node's own routes are when it is a proxy, since every other path is then the proxied app's.
pub const OWN_PREFIX: &str = "/_tabwire";

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Node,
    Proxy,
}

pub struct Front {
    pub(super) bridge: Arc<Bridge>,
    proxy: Option<Arc<Proxy>>,
    router: Router,
}

impl Front {
    pub fn new(bridge: Arc<Bridge>, proxy: Option<Arc<Proxy>>, demo: Option<PlainApp>) -> Arc<Self> {
        Arc::new(Self { router: router(bridge.clone(), demo), bridge, proxy })
    }

    pub(super) fn destination(&self, path: &str) -> Destination {
        let is_own = match own_route(path) {
            _ if self.proxy.is_none() => true,
            Some(_) => !Proxy::owns(path),
            None => self.bridge.directory().owner_of(path).is_some(),
        };
        if is_own { Destination::Node } else { Destination::Proxy }
    }

    /// The futures are boxed, so that an idle connection does not hold room for them.
    pub(super) async fn respond(
        self: &Arc<Self>,
        destination: Destination,
        mut request: Request,
        peer: Peer,
    ) -> Response {
        let Some(proxy) = &self.proxy else { return Box::pin(self.route(request)).await };
        if destination == Destination::Proxy {
            return Box::pin(proxy.handle(request, peer)).await;
        }
        if let Some(route) = request.uri().path_and_query().and_then(|url| own_route(url.as_str())) {
            *request.uri_mut() = route.parse().expect("the end of a valid URL");
        }
        let Some(ticket) = proxy.ticket(request.headers_mut()) else { return Box::pin(self.route(request)).await };
        let front = self.clone();
        Box::pin(ticket.carry(async move { takeover::into_body(front.route(request).await) })).await
    }

    /// Answers on a connection that the node has no room for.
    pub(super) fn refuse_for_room(&self, request: &Request) -> Response {
        // A restart would cut every stream, and make no room for long.
        let route = if self.proxy.is_some() { own_route(request.uri().path()) } else { Some(request.uri().path()) };
        if route == Some("/healthz") {
            return "ok\n".into_response();
        }
        let refusal = Cause::Unavailable.because("the node is at limits.connections, or at its limit on open files");
        self.bridge.refusals_at(request.uri().path()).record(&refusal, Subject::default());
        let accept = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
        if request.method() != Method::GET || !accept.is_some_and(|accept| accept.contains("text/event-stream")) {
            return ([(header::RETRY_AFTER, "1")], refusal).into_response();
        }
        let (code, content_type, body) = refused_stream(&refusal);
        let headers = [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")];
        // A page on another origin must be able to read it, or its EventSource gives up. It reveals nothing.
        let cors = request.headers().get(header::ORIGIN).map(|origin| {
            (
                [(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())],
                [(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true")],
            )
        });
        (status(code), headers, cors, body).into_response()
    }

    async fn route(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        let checked = self.bridge.peek_config().limits.check_url(uri.path_and_query().map_or("", |url| url.as_str()));
        if let Err(refusal) = checked {
            self.bridge.refusals_at(uri.path()).record(&refusal, Subject::default());
            return refusal.into_response();
        }
        let mut response = match is_publish(&request) {
            true => publish(&self.bridge, request).await,
            false => self.router.clone().oneshot(request).await.into_response(),
        };
        // A route that knows more of the caller has recorded its refusal, and left none in the response.
        if response.extensions().get::<Refusal>().is_some() && uri.path() != "/readyz" {
            record_refusal(&self.bridge.refusals_at(uri.path()), &mut response, Subject::default);
        }
        response
    }
}

fn is_publish(request: &Request) -> bool {
    let route = request.uri().path().strip_prefix("/apps/").and_then(|rest| rest.split_once('/'));
    request.method() == Method::POST && route.is_some_and(|(id, route)| !id.is_empty() && route == "events")
}

/// Does what the router would. Most requests are publishes, and its layers would add a tenth to their cost.
async fn publish(bridge: &Bridge, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let (caller, body) = match api_guard::authorize(bridge, &parts, body).await {
        Ok(authorized) => authorized,
        Err(refused) => return refused,
    };
    let response = api::events::publish(Extension(caller), body.clone()).await.into_response();
    api_guard::record(bridge, &parts.uri, &body, response)
}

/// What follows [`OWN_PREFIX`], if the path is below it.
fn own_route(path: &str) -> Option<&str> {
    path.strip_prefix(OWN_PREFIX).filter(|route| route.starts_with('/'))
}

/// Takes the refusal out of the response's extensions, so that it is recorded once.
pub(super) fn record_refusal(refusals: &AppRefusals, response: &mut Response, subject: impl FnOnce() -> Subject) {
    if let Some(refusal) = response.extensions_mut().remove::<Refusal>() {
        refusals.record(&refusal, subject());
    }
}
