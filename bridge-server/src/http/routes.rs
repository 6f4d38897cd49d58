//! Every route of the bridge. `docs/openapi.json` describes them.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    routing::{any, get, post},
};

use super::{admin, api, api_guard, assets, beams, operations, streams, visit, websocket};
use crate::{
    app::Action,
    bridge::Bridge,
    demo::{self, PlainApp},
    refusal::Cause,
};

pub fn router(bridge: Arc<Bridge>, demo: Option<PlainApp>) -> Router {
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
        // `Front` answers a POST before it gets here. This entry refuses other methods.
        .route("/apps/{id}/events", post(api::events::publish))
        .route("/apps/{id}/batch_events", post(api::events::publish_batch))
        .route("/apps/{id}/cursor", get(api::events::cursor))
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

    let operators = Router::new()
        .route("/admin/apps", get(admin::apps::list).post(admin::apps::create))
        .route("/admin/apps/{id}", get(admin::apps::show).patch(admin::apps::edit).delete(admin::apps::delete))
        .route("/admin/apps/{id}/rotate", post(admin::apps::rotate))
        .route("/admin/fleet", get(admin::fleet::show).put(admin::fleet::switch))
        .route_layer(from_fn_with_state(bridge.clone(), admin::guard));

    let mut router = Router::new()
        .route("/app/{key}", get(websocket::open))
        .route("/healthz", get(operations::health))
        // Reverb's name for it.
        .route("/up", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .route("/metrics", get(operations::metrics))
        .route("/fleet", post(admin::fleet::report))
        .route("/sw.js", get(assets::file))
        .route("/tabwire.js", get(assets::file))
        .route("/console", get(assets::to_console))
        .route("/console/", get(assets::file))
        .route("/console/{*file}", get(assets::file))
        .merge(servers)
        // The command line cannot know whether a node is a proxy, so this path works on every node.
        .nest(super::OWN_PREFIX, operators.clone())
        .merge(operators);
    if let Some(plain_app) = demo {
        router = router
            .route("/", get(assets::to_demo))
            .route("/demo", get(assets::to_demo))
            .route("/demo/", get(assets::file))
            .route("/demo/app.json", get(demo::app).layer(Extension(plain_app)))
            .route("/demo/{*file}", get(assets::file));
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .merge(browsers)
        .merge(beams::router(bridge.clone()))
        .fallback(async || Cause::NotFound.because("there is no such route"))
        // The guards have applied `limits.body_bytes`.
        .layer(DefaultBodyLimit::disable())
        .with_state(bridge)
}

pub async fn wrong_method(method: axum::http::Method) -> crate::refusal::Refusal {
    Cause::MethodNotAllowed.because(format!("this route does not take {method}"))
}
