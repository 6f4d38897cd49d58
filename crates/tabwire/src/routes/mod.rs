//! The node's own routes, beside those of its bridge. `docs/openapi.json` describes them.

mod admin;
mod fleet;
mod operations;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::from_fn_with_state,
    routing::{get, post},
};
use tabwire_bridge::http::{admin_router, wrong_method};
use tabwire_common::{refusal::Cause, secret::Secret};

use crate::{
    assets,
    demo::{self, PlainApp},
    node::{Node, OWN_PREFIX},
};

/// `console_token` opens the admin API of a node that has no `admin_token`.
pub fn router(node: &Arc<Node>, demo: Option<PlainApp>, console_token: Option<Secret>) -> Router {
    let operators = Router::new()
        .route("/admin/fleet", get(fleet::show).put(fleet::switch))
        .route("/admin/proxy", get(admin::proxy))
        .with_state(node.clone())
        .merge(node.bridge.clone().map(admin_router).unwrap_or_default())
        // The guard applies `limits.body_bytes`.
        .layer(DefaultBodyLimit::disable())
        .route_layer(from_fn_with_state((node.clone(), console_token), admin::guard));

    let mut router = Router::new()
        .route("/healthz", get(operations::health))
        // Reverb's name for it.
        .route("/up", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .route("/metrics", get(operations::metrics))
        .route("/fleet", post(fleet::report))
        .route("/sw.js", get(assets::file))
        .route("/tabwire.js", get(assets::file))
        .route("/console", get(assets::to_console))
        .route("/console/", get(assets::file))
        .route("/console/{*file}", get(assets::file))
        .with_state(node.clone())
        // The command line cannot know whether a node is a proxy, so this path works on every node.
        .nest(OWN_PREFIX, operators.clone())
        .merge(operators);
    if let Some((plain_app, bridge)) = demo.zip(node.bridge.clone()) {
        router = router.merge(demo::router(bridge, plain_app));
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .merge(node.bridge.clone().map(tabwire_bridge::http::router).unwrap_or_default())
        .fallback(async || Cause::NotFound.because("there is no such route"))
}
