//! Every route of the bridge. `docs/openapi.json` describes them.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::{any, get, post},
};

use super::{api, api_guard, beams, streams, visit, websocket};
use crate::{app::Action, bridge::Bridge, refusal::Cause};

pub fn router(bridge: Arc<Bridge>) -> Router {
    let browsers = Router::new()
        .route("/app/{key}/sse", get(streams::open))
        .route("/app/{key}/subscribe", streams::action(Action::Subscribe))
        .route("/app/{key}/unsubscribe", streams::action(Action::Unsubscribe))
        .route("/app/{key}/publish", streams::action(Action::Publish))
        .route("/app/{key}/signin", streams::action(Action::Signin))
        .route("/app/{key}/send", streams::action(Action::Send))
        .route("/app/{key}/link", streams::action(Action::Link))
        .method_not_allowed_fallback(wrong_method)
        .route_layer(from_fn_with_state(bridge.clone(), visit::guard));

    let queries = Router::new()
        .route("/apps/{id}/channels", get(api::channels::list))
        .route("/apps/{id}/channels/{channel}", get(api::channels::show))
        .route("/apps/{id}/channels/{channel}/users", get(api::channels::users))
        .route_layer(from_fn(api::channels::ask_upstream));

    let servers = Router::new()
        // `api_guard::publish` answers a POST before it gets here. This entry refuses other methods.
        .route("/apps/{id}/events", post(api::events::publish))
        .route("/apps/{id}/batch_events", post(api::events::publish_batch))
        .route("/apps/{id}/cursor", get(api::events::cursor))
        .route("/apps/{id}/reauthorize", post(api::channels::reauthorize))
        .route("/apps/{id}/users/{user}/terminate_connections", post(api::users::terminate))
        // Pusher's Python SDK leaves out the app's prefix.
        .route("/users/{user}/terminate_connections", post(api::users::terminate))
        .route("/apps/{id}/connections", get(api::users::connections))
        .route("/apps/{id}/stats", get(api::console::stats))
        .route("/apps/{id}/lookup", get(api::lookup::find))
        .route("/apps/{id}/busiest", get(api::activity::busiest))
        .route("/apps/{id}/channels/{channel}/cached", get(api::activity::cached))
        .route("/apps/{id}/tail", get(api::console::tail))
        .route("/apps/{id}/authorize", post(api::console::authorize))
        .route("/apps/{id}/webhooks", any(api::webhooks::manage))
        .route("/apps/{id}/webhooks/", any(api::webhooks::manage))
        .route("/apps/{id}/webhooks/{*rest}", any(api::webhooks::manage))
        .route("/apps/{id}/push", any(api::webhooks::manage_push))
        .route("/apps/{id}/push/{*rest}", any(api::webhooks::manage_push))
        .merge(queries)
        .route_layer(from_fn_with_state(bridge.clone(), api_guard::guard));

    Router::new()
        .route("/app/{key}", get(websocket::open))
        .merge(servers)
        .method_not_allowed_fallback(wrong_method)
        .merge(browsers)
        .merge(beams::router(bridge.clone()))
        // The guards have applied `limits.body_bytes`.
        .layer(DefaultBodyLimit::disable())
        .with_state(bridge)
}

pub async fn wrong_method(method: axum::http::Method) -> crate::refusal::Refusal {
    Cause::MethodNotAllowed.because(format!("this route does not take {method}"))
}
