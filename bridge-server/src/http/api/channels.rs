//! Questions about channels, and taking back access to them. Each covers the whole cluster.

use std::collections::BTreeMap;

use axum::{
    Extension, Json,
    body::Bytes,
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tabwire_protocol::channel::ChannelName;
use tokio::task::spawn_blocking;

use super::{Caller, Params, info::Info};
use crate::{
    json,
    refusal::{Cause, Result},
};

const MAX_REAUTHORIZED: usize = 100;

/// In relay mode the upstream knows the whole audience, and the bridge only its own viewers.
pub async fn ask_upstream(
    Extension(Caller { app, .. }): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    match app.relay.as_ref().and_then(|relay| relay.api.as_ref()) {
        Some(upstream) => upstream.get(request.uri()).await,
        None => Ok(next.run(request).await),
    }
}

pub async fn list(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Response> {
    let prefix = params.get("filter_by_prefix").to_owned();
    let info = Info::of_query(params.get("info"))?;
    if info.cache || (info.user_count && !prefix.starts_with("presence-")) {
        let rule = "a list offers subscription_count, and user_count with filter_by_prefix=presence-";
        return Err(Cause::BadRequest.because(rule));
    }
    app.log.sync().await?;
    let census = app.hub.census();
    // An app may have 100,000 channels, and publishes must not wait for their list.
    let list = spawn_blocking(move || {
        let chosen = census.occupied().filter(|(channel, _)| channel.starts_with(&prefix));
        let channels: BTreeMap<_, _> = chosen.map(|(channel, _)| (channel, info.counts(&census, channel))).collect();
        Json(BTreeMap::from([("channels", channels)])).into_response()
    });
    list.await.map_err(|_| Cause::Unavailable.because("the bridge is stopping"))
}

pub async fn show(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Json<Value>> {
    let channel: ChannelName = params.get("channel").parse()?;
    let info = Info::of_query(params.get("info"))?;
    if (info.user_count && !channel.is_presence()) || (info.cache && !channel.is_cached()) {
        return Err(Cause::BadRequest.because("user_count is for presence channels, and cache for cache channels"));
    }
    app.log.sync().await?;
    let census = app.hub.census();
    let mut answer = info.counts(&census, &channel);
    answer.insert("occupied".into(), (census.subscribers(&channel) > 0).into());
    if info.cache {
        let cached = app.log.cached(&channel).await?;
        answer.insert(
            "cache".into(),
            cached.map(|c| json!({ "data": c.event.data, "ttl": c.time_left.as_secs() })).into(),
        );
    }
    Ok(Json(answer.into()))
}

pub async fn reauthorize(Extension(Caller { app, .. }): Extension<Caller>, body: Bytes) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    struct Named {
        channel: Option<ChannelName>,
        #[serde(default)]
        channels: Vec<ChannelName>,
    }
    let Named { channel, mut channels } = json::parse("the body", body)?;
    channels.extend(channel);
    if !(1..=MAX_REAUTHORIZED).contains(&channels.len()) {
        return Err(Cause::BadRequest.because(format!("give channel, or channels with 1 to {MAX_REAUTHORIZED} names")));
    }
    if let Some(public) = channels.iter().find(|channel| channel.is_public()) {
        return Err(Cause::BadRequest.because(format!("{public} is a public channel, which needs no authorisation")));
    }
    app.revoker.reauthorize(channels).await?;
    Ok(Json(json!({})))
}

pub async fn users(Extension(Caller { app, .. }): Extension<Caller>, params: Params) -> Result<Json<Value>> {
    let channel: ChannelName = params.get("channel").parse()?;
    if !channel.is_presence() {
        return Err(Cause::BadRequest.because("only a presence channel has users"));
    }
    app.log.sync().await?;
    let users: Value = app.hub.census().members(&channel).map(|user| json!({ "id": user.id })).collect();
    Ok(Json(json!({ "users": users })))
}
