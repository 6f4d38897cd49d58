//! The routes that manage endpoints.

mod deliveries;
mod endpoints;
mod named;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post},
};

use super::delivery::Endpoints;

pub fn router(state: Arc<Endpoints>) -> Router {
    let routes = Router::new()
        .route("/", get(endpoints::list).post(endpoints::create))
        .route("/{endpoint}", get(endpoints::show).patch(endpoints::edit).delete(endpoints::delete))
        .route("/{endpoint}/rotate", post(endpoints::rotate))
        .route("/{endpoint}/test", post(deliveries::test))
        .route("/{endpoint}/deliveries", get(deliveries::list))
        .route("/{endpoint}/deliveries/{delivery}/redeliver", post(deliveries::redeliver))
        .route("/{endpoint}/redeliver", post(deliveries::redeliver_failed));
    crate::api::finish(routes.with_state(state))
}
