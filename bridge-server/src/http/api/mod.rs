//! Pusher's HTTP API, and the few routes that the console and the command line add to it.

pub mod activity;
pub mod channels;
pub mod console;
pub mod events;
mod info;
pub mod lookup;
pub mod users;
pub mod webhooks;

use std::collections::HashMap;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::request::Parts,
};

use super::api_guard::Caller;
use crate::{
    auth::SignedQuery,
    refusal::{Cause, Refusal, Result},
};

/// A request's query and path parameters, decoded. Names are in lower case, as a signature reads them.
pub struct Params(HashMap<String, String>);

impl Params {
    /// Empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = RawPathParams::from_request_parts(parts, state).await.map_err(|e| Cause::BadRequest.because(e))?;
        let mut query = parts.uri.query().unwrap_or_default().to_owned();
        // A form encodes a space so. Pusher's SDKs leave a plus as it is, and sign it as one.
        if parts.extensions.get::<Caller>().is_some_and(|caller| caller.is_bearer) {
            query = query.replace('+', " ");
        }
        let query = SignedQuery::parse(&query);
        Ok(Self(query.pairs().chain(&path).map(|(name, value)| (name.to_ascii_lowercase(), value.into())).collect()))
    }
}
