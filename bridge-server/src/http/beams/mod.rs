//! Beams' HTTP API, for Web Push. An instance is an app.

mod devices;
mod publishes;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{FromRequestParts, Path, Request, State},
    http::{HeaderValue, Method, header, request::Parts},
    middleware::{Next, from_fn_with_state, map_response},
    response::{IntoResponse, Response},
    routing::{delete, get, post, put},
};
use serde_json::json;

use super::{read_body, visit};
use crate::{
    app::App,
    auth::{Site, bearer},
    bridge::Bridge,
    json,
    refusal::{Cause, Refusal, Result},
};

pub fn router(bridge: Arc<Bridge>) -> Router<Arc<Bridge>> {
    let servers = Router::new()
        .route("/publish_api/v1/instances/{id}/publishes", post(publishes::to_interests))
        .route("/publish_api/v1/instances/{id}/publishes/interests", post(publishes::to_interests))
        .route("/publish_api/v1/instances/{id}/publishes/users", post(publishes::to_users))
        // Beams' SDKs differ on this one.
        .route("/customer_api/v1/instances/{id}/users/{user}", delete(publishes::delete_user))
        .route("/user_api/v1/instances/{id}/users/{user}", delete(publishes::delete_user))
        .method_not_allowed_fallback(super::routes::wrong_method)
        .route_layer(from_fn_with_state(bridge.clone(), guard_servers));

    let browsers = Router::new()
        .route("/device_api/v1/instances/{id}/web-vapid-public-key", get(devices::public_key))
        .route("/device_api/v1/instances/{id}/devices/web", post(devices::register))
        .route("/device_api/v1/instances/{id}/devices/web/{device}", delete(devices::delete))
        .route("/device_api/v1/instances/{id}/devices/web/{device}/metadata", put(devices::ignore_metadata))
        .route(
            "/device_api/v1/instances/{id}/devices/web/{device}/user",
            put(devices::set_user).delete(devices::sign_out),
        )
        .route(
            "/device_api/v1/instances/{id}/devices/web/{device}/interests",
            get(devices::interests).put(devices::set_interests),
        )
        .route(
            "/device_api/v1/instances/{id}/devices/web/{device}/interests/{interest}",
            post(devices::add_interest).delete(devices::remove_interest),
        )
        .method_not_allowed_fallback(super::routes::wrong_method)
        .route_layer(from_fn_with_state(bridge, guard_browsers));

    servers.merge(browsers).layer(map_response(add_description))
}

/// The app that a request is for, with its Web Push, and the parameters of its path.
struct Instance {
    app: Arc<App>,
    push: Arc<tabwire_outbox::push::Push>,
    segments: HashMap<String, String>,
}

impl Instance {
    fn segment(&self, name: &str) -> &str {
        &self.segments[name]
    }
}

impl FromRequestParts<Arc<Bridge>> for Instance {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, bridge: &Arc<Bridge>) -> Result<Self> {
        let segments = Path::<HashMap<String, String>>::from_request_parts(parts, bridge).await;
        let Path(segments) = segments.map_err(|rejection| Cause::BadRequest.because(rejection.body_text()))?;
        let app = bridge.directory().with_id(&segments["id"])?.running()?;
        Ok(Self { push: app.webhooks.push()?, app, segments })
    }
}

async fn guard_servers(instance: Instance, request: Request, next: Next) -> Result<Response> {
    instance.push.check_secret_key(bearer(request.headers()))?;
    with_body(&instance.app, request, next).await
}

/// A device's id is its credential, and no cookie counts here.
async fn guard_browsers(State(bridge): State<Arc<Bridge>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let instance = Instance::from_request_parts(&mut parts, &bridge).await;
    if let Some(Err(refusal)) = instance.as_ref().ok().map(|instance| visit::site(&instance.app, &parts.headers)) {
        return refusal.into_response();
    }
    let origin = parts.headers.get(header::ORIGIN).cloned();
    let mut response = match instance {
        // The preflight passes even for an unknown app, so that the page gets to read what was wrong.
        _ if parts.method == Method::OPTIONS => {
            let methods = HeaderValue::from_static("GET, POST, PUT, DELETE");
            ([(header::ACCESS_CONTROL_ALLOW_METHODS, methods)], visit::preflight(&parts.headers)).into_response()
        }
        Ok(instance) => with_body(&instance.app, Request::from_parts(parts, body), next).await.into_response(),
        Err(refusal) => refusal.into_response(),
    };
    visit::allow(response.headers_mut(), Site::Anonymous, origin);
    response
}

async fn with_body(app: &App, request: Request, next: Next) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let body = read_body(body, &app.settings().limits).await?;
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

/// Beams' SDKs read a refusal's message from `description`.
async fn add_description(mut response: Response) -> Response {
    if let Some(Refusal { cause, message }) = response.extensions().get() {
        let body = json!({ "error": cause, "message": message, "description": message });
        *response.body_mut() = Body::from(json::write(&body));
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    response
}

fn done<T>(_: T) -> Json<serde_json::Value> {
    Json(json!({}))
}
