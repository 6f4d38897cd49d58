//! Where every request arrives, whatever its protocol: it goes to the proxy, or to the node's own routes.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{Method, header},
    response::{IntoResponse, Response},
};
use tabwire_bridge::http::{SharedConnection, is_publish, publish, refusal_response, takeover};
use tabwire_common::{
    diagnosis::Subject,
    refusal::{Cause, Refusal},
    secret::Secret,
};
use tabwire_proxy::{Browser, Peer, Proxy};
use tower::ServiceExt;

use crate::{
    demo::PlainApp,
    node::{Node, OWN_PREFIX},
    routes::router,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Node,
    Proxy,
}

/// What one server serves.
pub struct Site {
    pub node: Arc<Node>,
    pub is_tls: bool,
    forwards: Forwards,
    router: Router,
}

/// Which requests go to the proxy.
enum Forwards {
    Nothing,
    /// Those that the proxy answers itself.
    ProxyPaths,
    AllButNodePaths,
}

impl Site {
    /// The site at `listen`.
    pub fn public(node: Arc<Node>, demo: Option<PlainApp>) -> Arc<Self> {
        let is_tls = node.config().tls.is_some();
        let forwards = if node.proxy.is_some() { Forwards::AllButNodePaths } else { Forwards::Nothing };
        Arc::new(Self { is_tls, forwards, router: router(&node, demo, None), node })
    }

    /// The node's own routes alone, where `token` opens the admin API.
    pub fn console(node: Arc<Node>, token: Option<Secret>) -> Arc<Self> {
        Arc::new(Self { is_tls: false, forwards: Forwards::Nothing, router: router(&node, None, token), node })
    }

    /// The proxy's own paths alone, for the calls that a successor passes on.
    pub fn for_successor(node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { is_tls: false, forwards: Forwards::ProxyPaths, router: Router::new(), node })
    }

    pub fn destination(&self, path: &str) -> Destination {
        let is_forwarded = match self.forwards {
            Forwards::Nothing => false,
            Forwards::AllButNodePaths if own_route(path).is_none() => {
                !self.node.bridge.as_ref().is_some_and(|bridge| bridge.owns(path))
            }
            Forwards::AllButNodePaths | Forwards::ProxyPaths => Proxy::owns(path),
        };
        if is_forwarded { Destination::Proxy } else { Destination::Node }
    }

    /// The futures are boxed, so that an idle connection does not hold room for them.
    pub async fn respond(self: &Arc<Self>, destination: Destination, mut request: Request, peer: Peer) -> Response {
        // Two servers that each chose another of them would disagree on whose request it is.
        if request.headers().get_all(header::HOST).iter().nth(1).is_some() {
            return self.refuse(request.uri().path(), Cause::BadRequest.because("the request has two Host headers"));
        }
        let Some(proxy) = &self.node.proxy else { return Box::pin(self.route(request)).await };
        if destination == Destination::Proxy {
            return Box::pin(proxy.handle(request, peer)).await;
        }
        if let Some(route) = request.uri().path_and_query().and_then(|url| own_route(url.as_str())) {
            *request.uri_mut() = route.parse().expect("the end of a valid URL");
        }
        if !Proxy::is_marked(&request) {
            return Box::pin(self.route(request)).await;
        }
        let site = self.clone();
        let serve = |mut request: Request| async move {
            if let Some(&browser) = request.extensions().get::<Browser>() {
                request.extensions_mut().insert(SharedConnection(browser.number()));
            }
            takeover::into_body(site.route(request).await)
        };
        Box::pin(proxy.carry(request, &peer, serve)).await
    }

    /// For a refusal that comes before any route.
    pub fn refuse(&self, path: &str, refusal: Refusal) -> Response {
        self.node.refusals_at(path).record(&refusal, Subject::default());
        refusal.into_response()
    }

    /// Answers on a connection that the node has no room for.
    pub fn refuse_for_room(&self, request: &Request) -> Response {
        let path = request.uri().path();
        // A restart would cut every stream, and make no room for long.
        let route = if self.node.proxy.is_some() { own_route(path) } else { Some(path) };
        if route == Some("/healthz") {
            return "ok\n".into_response();
        }
        let refusal = Cause::Unavailable.because("the node is at limits.connections, or at its limit on open files");
        self.node.refusals_at(path).record(&refusal, Subject::default());
        let accept = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
        if request.method() != Method::GET || !accept.is_some_and(|accept| accept.contains("text/event-stream")) {
            return ([(header::RETRY_AFTER, "1")], refusal).into_response();
        }
        // A page on another origin must be able to read it, or its EventSource gives up. It reveals nothing.
        let cors = request.headers().get(header::ORIGIN).map(|origin| {
            (
                [(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())],
                [(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true")],
            )
        });
        (cors, refusal_response(&refusal)).into_response()
    }

    async fn route(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        let checked = self.node.config().limits.check_url(uri.path_and_query().map_or("", |url| url.as_str()));
        // A caller that comes while the apps start is better off waiting than refused.
        if let Some(bridge) = self.node.bridge.as_ref().filter(|bridge| bridge.owns(uri.path())) {
            bridge.started().await;
        }
        let mut response = match (checked, &self.node.bridge) {
            (Err(refusal), _) => refusal.into_response(),
            (Ok(()), Some(bridge)) if is_publish(&request) => publish(bridge, request).await,
            (Ok(()), _) => self.router.clone().oneshot(request).await.into_response(),
        };
        // A route that knows more of the caller has recorded its refusal, and left none in the response.
        if let Some(refusal) = response.extensions_mut().remove::<Refusal>().filter(|_| uri.path() != "/readyz") {
            self.node.refusals_at(uri.path()).record(&refusal, Subject::default());
        }
        response
    }
}

/// What follows [`OWN_PREFIX`], if the path is below it.
fn own_route(path: &str) -> Option<&str> {
    path.strip_prefix(OWN_PREFIX).filter(|route| route.starts_with('/'))
}
