//! Every route of the bridge. `docs/openapi.json` describes them.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::{get, post},
};

use super::{assets, operations, streams, visit, websocket};
use crate::{api, app::Action, bridge::Bridge, refusal::Cause};

pub fn router(bridge: Arc<Bridge>, with_demo: bool) -> Router {
    let browsers = Router::new()
        .route("/app/{key}/sse", get(streams::open))
        .route("/app/{key}/subscribe", streams::action(Action::Subscribe))
        .route("/app/{key}/unsubscribe", streams::action(Action::Unsubscribe))
        .route("/app/{key}/publish", streams::action(Action::Publish))
        .route("/app/{key}/signin", streams::action(Action::Signin))
        .route("/app/{key}/link", streams::action(Action::Link))
        .method_not_allowed_fallback(wrong_method)
        .route_layer(from_fn_with_state(bridge.clone(), visit::guard));

    let queries = Router::new()
        .route("/apps/{id}/channels", get(api::channels::list))
        .route("/apps/{id}/channels/{channel}", get(api::channels::show))
        .route("/apps/{id}/channels/{channel}/users", get(api::channels::users))
        .route_layer(from_fn(api::channels::ask_upstream));

    let mut servers = Router::new()
        .route("/apps/{id}/events", post(api::events::publish))
        .route("/apps/{id}/batch_events", post(api::events::publish_batch))
        .route("/apps/{id}/users/{user}/terminate_connections", post(api::users::terminate))
        // Pusher's Python SDK leaves out the app's prefix.
        .route("/users/{user}/terminate_connections", post(api::users::terminate))
        .route("/apps/{id}/stats", get(api::console::stats))
        .route("/apps/{id}/tail", get(api::console::tail))
        .route("/apps/{id}/authorize", post(api::console::authorize))
        .merge(queries);
    for app in &bridge.apps {
        servers = servers.nest_service(&format!("/apps/{}/webhooks", app.config.id), app.webhooks.router());
    }

    let mut router = Router::new()
        .route("/app/{key}", get(websocket::open))
        .route("/healthz", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .route("/metrics", get(operations::metrics))
        .route("/sw.js", get(assets::file))
        .route("/tabwire.js", get(assets::file))
        .route("/console", get(assets::to_console))
        .route("/console/", get(assets::file))
        .route("/console/{*file}", get(assets::file))
        .merge(servers.route_layer(from_fn_with_state(bridge.clone(), api::guard)));
    if with_demo {
        router = router
            .route("/", get(assets::to_demo))
            .route("/demo", get(assets::to_demo))
            .route("/demo/", get(assets::file))
            .route("/demo/app.json", get(crate::demo::app))
            .route("/demo/{*file}", get(assets::file));
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .merge(browsers)
        .fallback(async || Cause::NotFound.because("there is no such route"))
        // The guards have applied `limits.body_bytes`.
        .layer(DefaultBodyLimit::disable())
        .with_state(bridge)
}

async fn wrong_method(method: axum::http::Method) -> crate::refusal::Refusal {
    Cause::MethodNotAllowed.because(format!("this route does not take {method}"))
}
