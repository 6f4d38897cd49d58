//! The routes that an app's server uses.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Json, body::Bytes};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use tabwire_common::clock::Time;
use tabwire_outbox::push::{Audience, Content, Web};
use tabwire_protocol::channel::ChannelName;

use super::{Instance, done};
use crate::{
    app::App,
    json,
    model::Event,
    refusal::{Cause, Result},
};

const MAX_INTERESTS: usize = 100;
const MAX_USERS: usize = 1000;
/// As many as the channels of one publish.
const MAX_LIVE_USERS: usize = 100;
const USER_PLACEHOLDER: &str = "{user}";

#[derive(Deserialize)]
struct Publish {
    #[serde(default)]
    interests: BTreeSet<String>,
    #[serde(default)]
    users: BTreeSet<String>,
    web: Option<Web>,
    apns: Option<IgnoredAny>,
    fcm: Option<IgnoredAny>,
    live: Option<Live>,
}

/// An event for each user's own channel. A user who has that channel open gets no push.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Live {
    name: String,
    data: Option<Box<RawValue>>,
    /// A name with [`USER_PLACEHOLDER`] in it. Without one, it is the channel that a sign-in subscribes to.
    channel: Option<String>,
}

impl Publish {
    /// Checks the `web` part, and gives the answer for when it is stored.
    fn content(&mut self) -> Result<(Option<Content>, Value)> {
        let mobile = [self.apns.map(|_| "apns"), self.fcm.map(|_| "fcm")];
        let not_sent: Vec<&str> = mobile.into_iter().flatten().collect();
        if self.web.is_none() && not_sent.is_empty() {
            return Err(Cause::BadRequest.because("a publish needs a web part"));
        }
        let content = self.web.take().map(|web| Content::new(web, Time::now())).transpose()?;
        let id = content.as_ref().map_or_else(Content::new_publish_id, |content| content.publish_id.clone());
        let mut answer = json!({ "publishId": id });
        if !not_sent.is_empty() {
            answer["notSent"] = json!(not_sent);
            answer["warning"] = "Tabwire pushes to browsers only, so the apns and fcm parts are not sent".into();
        }
        Ok((content, answer))
    }
}

pub async fn to_interests(Instance { push, .. }: Instance, body: Bytes) -> Result<Json<Value>> {
    let mut publish: Publish = json::parse("the body", body)?;
    if publish.live.is_some() {
        return Err(Cause::BadRequest.because("live works only in a publish to users"));
    }
    check_count("interests", &publish.interests, MAX_INTERESTS)?;
    let (content, answer) = publish.content()?;
    let audiences: Vec<_> = publish.interests.into_iter().map(Audience::interest).collect::<Result<_>>()?;
    if let Some(content) = content {
        push.publish(&content, &audiences).await?;
    }
    Ok(Json(answer))
}

pub async fn to_users(Instance { app, push, .. }: Instance, body: Bytes) -> Result<Json<Value>> {
    let mut publish: Publish = json::parse("the body", body)?;
    check_count("users", &publish.users, if publish.live.is_some() { MAX_LIVE_USERS } else { MAX_USERS })?;
    let (content, mut answer) = publish.content()?;
    let mut audiences: Vec<_> = publish.users.iter().cloned().map(Audience::user).collect::<Result<_>>()?;
    if let Some(live) = &publish.live {
        let reached = publish_live(&app, live, &publish.users).await?;
        audiences.retain(|audience| !matches!(audience, Audience::User(user) if reached.contains(&user)));
        answer["live"] = json!(reached);
    }
    if let Some(content) = content {
        push.publish(&content, &audiences).await?;
    }
    Ok(Json(answer))
}

pub async fn delete_user(instance: Instance) -> Result<Json<Value>> {
    instance.push.devices.delete_user(instance.segment("user").into()).await.map(done)
}

/// Gives the users whose channel was open both before and after the event, so that one who comes or goes just then
/// gets both the event and the push, and never neither.
async fn publish_live<'a>(app: &App, live: &Live, users: &'a BTreeSet<String>) -> Result<Vec<&'a String>> {
    if app.relay.is_some() {
        return Err(Cause::BadRequest.because("live does not work on a relay, whose events come from its upstream"));
    }
    let channels: Vec<ChannelName> = users.iter().map(|user| live.channel_of(user)).collect::<Result<_>>()?;
    let data: Arc<str> = json::data_text(live.data.as_deref()).into();
    let max_bytes = app.settings().limits.event_bytes;
    let event = |channel: &ChannelName| Event::parse(channel.clone(), &live.name, data.clone(), max_bytes);
    let events = channels.iter().map(event).collect::<Result<_>>()?;

    let is_open = |channel: &ChannelName| app.hub.census().subscribers(channel) > 0;
    let mut open: Vec<_> = users.iter().zip(&channels).filter(|(_, channel)| is_open(channel)).collect();
    app.publish(events).await?;
    open.retain(|(_, channel)| is_open(channel));
    Ok(open.into_iter().map(|(user, _)| user).collect())
}

impl Live {
    fn channel_of(&self, user: &str) -> Result<ChannelName> {
        let Some(pattern) = &self.channel else { return Ok(ChannelName::of_user(user)?) };
        if !pattern.contains(USER_PLACEHOLDER) {
            return Err(Cause::BadRequest.because(format!("live.channel must hold {USER_PLACEHOLDER}")));
        }
        let channel: ChannelName = pattern.replace(USER_PLACEHOLDER, user).parse()?;
        if channel.is_encrypted() {
            return Err(Cause::BadRequest.because("live.channel cannot be an encrypted channel"));
        }
        Ok(channel)
    }
}

fn check_count(field: &str, names: &BTreeSet<String>, limit: usize) -> Result<()> {
    if (1..=limit).contains(&names.len()) {
        return Ok(());
    }
    Err(Cause::BadRequest.because(format!("{field} must have 1 to {limit} names, not {}", names.len())))
}
