//! The routes that a browser uses for its own device.

use axum::{
    Json,
    body::Bytes,
    extract::{Query, rejection::QueryRejection},
    http::HeaderMap,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tabwire_outbox::push::{Interests, Registration, Subscription};

use super::{Instance, done};
use crate::{
    auth::bearer,
    json,
    refusal::{Cause, Result},
};

const MAX_INTERESTS_PER_PAGE: usize = 100;

/// Beams' SDK sends only `token`.
#[derive(Deserialize)]
struct NewDevice {
    token: String,
    interests: Option<Interests>,
    replaces: Option<String>,
}

#[derive(Deserialize)]
struct NewInterests {
    interests: Interests,
}

#[derive(Deserialize)]
pub struct Page {
    limit: Option<usize>,
    #[serde(default)]
    cursor: String,
}

pub async fn public_key(instance: Instance) -> Result<Json<Value>> {
    Ok(Json(json!({ "vapidPublicKey": instance.push.public_key().await? })))
}

pub async fn register(Instance { push, .. }: Instance, headers: HeaderMap, body: Bytes) -> Result<Json<Value>> {
    let NewDevice { token, interests, replaces } = json::parse("the body", body)?;
    let user = bearer(&headers).map(|token| push.verify_user_token(token)).transpose()?;
    let subscription = Subscription::from_token(&token)?;
    let id = push.devices.register(Registration { subscription, user, interests, replaces }).await?;
    Ok(Json(json!({ "id": id })))
}

pub async fn delete(instance: Instance) -> Result<Json<Value>> {
    instance.push.devices.delete(instance.segment("device")).await.map(done)
}

/// Beams keeps the SDK's version for its statistics.
pub async fn ignore_metadata() -> Json<Value> {
    done(())
}

pub async fn set_user(instance: Instance, headers: HeaderMap) -> Result<Json<Value>> {
    let token = bearer(&headers).ok_or_else(|| Cause::Unauthorized.because("give a user token as the bearer token"))?;
    let user = instance.push.verify_user_token(token)?;
    instance.push.devices.set_user(instance.segment("device"), user).await.map(done)
}

pub async fn sign_out(instance: Instance) -> Result<Json<Value>> {
    instance.push.devices.sign_out(instance.segment("device")).await.map(done)
}

pub async fn interests(instance: Instance, page: Result<Query<Page>, QueryRejection>) -> Result<Json<Value>> {
    let Query(page) = page.map_err(|rejection| Cause::BadRequest.because(rejection.body_text()))?;
    let limit = page.limit.unwrap_or(MAX_INTERESTS_PER_PAGE);
    if !(1..=MAX_INTERESTS_PER_PAGE).contains(&limit) {
        return Err(Cause::BadRequest.because(format!("limit must be from 1 to {MAX_INTERESTS_PER_PAGE}")));
    }
    let all = instance.push.devices.interests(instance.segment("device")).await?;
    let mut rest = all.iter().filter(|interest| **interest > page.cursor);
    let interests: Vec<_> = rest.by_ref().take(limit).collect();
    let metadata = rest.next().map_or(json!({}), |_| json!({ "nextCursor": interests.last() }));
    Ok(Json(json!({ "interests": interests, "responseMetadata": metadata })))
}

pub async fn set_interests(instance: Instance, body: Bytes) -> Result<Json<Value>> {
    let NewInterests { interests } = json::parse("the body", body)?;
    instance
        .push
        .devices
        .edit_interests(instance.segment("device"), |stored| stored.clone_from(&interests))
        .await
        .map(done)
}

pub async fn add_interest(instance: Instance) -> Result<Json<Value>> {
    let add = |interests: &mut Interests| interests.extend([instance.segment("interest").to_owned()]);
    instance.push.devices.edit_interests(instance.segment("device"), add).await.map(done)
}

pub async fn remove_interest(instance: Instance) -> Result<Json<Value>> {
    let remove = |interests: &mut Interests| interests.retain(|name| name != instance.segment("interest"));
    instance.push.devices.edit_interests(instance.segment("device"), remove).await.map(done)
}
