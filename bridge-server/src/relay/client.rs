//! The client's side of Pusher's protocol, for one connection. Frames and the time go in; frames and reports come out.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tabwire_protocol::channel::{Access, ChannelName};

use super::frames::{self, Incoming, Roster};
use crate::{
    auth::Signer,
    model::Event,
    model::code::RATE_LIMITED,
    model::{Info, UserId},
};

/// For the greeting, a sign-in, a subscription or a pong.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RETRY_TIME: Duration = Duration::from_secs(5);
/// A cached event follows its `subscription_succeeded` at once, if the upstream caches that kind of channel at all.
const CACHE_TIME: Duration = Duration::from_secs(1);
/// Soketi closes a socket that it has sent nothing for 120 s, so pings never wait longer than this.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// The channels that a socket should be on, with its user's info on each presence channel.
pub type Wants = BTreeMap<ChannelName, Info>;

#[derive(Debug)]
pub enum Report {
    Connected,
    /// The socket is on none of its channels now.
    Disconnected(String),
    Channel(ChannelName, News),
}

#[derive(Debug)]
pub enum News {
    Subscribed,
    /// The upstream has sent all that it sends to a new subscriber.
    Settled,
    Refused(String),
    Roster(Roster),
    Event(Event),
    /// An event that the upstream is repeating from its cache.
    Cached(Event),
    Gap,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Asked { until: Instant },
    AwaitingCache { until: Instant },
    Live,
    Refused { until: Instant },
}

pub struct Client {
    signer: Signer,
    user: Option<UserId>,
    socket_id: Option<String>,
    is_signed_in: bool,
    wants: Wants,
    steps: HashMap<ChannelName, Step>,
    rosters: HashMap<ChannelName, Roster>,
    silence: Duration,
    heard: Instant,
    is_pinged: bool,
    /// The code and text of the last frame, if that was an error, for an upstream that closes without a code.
    pub last_error: Option<(Option<u16>, String)>,
    pub frames: Vec<String>,
    pub reports: Vec<Report>,
}

impl Client {
    pub fn new(signer: Signer, user: Option<UserId>, wants: Wants, now: Instant) -> Self {
        Self {
            signer,
            user,
            socket_id: None,
            is_signed_in: false,
            wants,
            steps: HashMap::new(),
            rosters: HashMap::new(),
            silence: Duration::ZERO,
            heard: now,
            is_pinged: true,
            last_error: None,
            frames: Vec::new(),
            reports: Vec::new(),
        }
    }

    pub fn want(&mut self, wants: Wants, now: Instant) {
        for (channel, _) in self.steps.extract_if(|channel, _| !wants.contains_key(channel)) {
            self.rosters.remove(&channel);
            self.frames.push(frame("pusher:unsubscribe", json!({ "channel": channel })));
        }
        self.wants = wants;
        self.subscribe(now);
    }

    pub fn client_event(&mut self, Event { channel, name, data, .. }: Event) {
        if self.steps.get(&channel) == Some(&Step::Live) {
            // Reverb takes only an object or an array.
            let structured = serde_json::from_str::<Value>(&data).ok().filter(|v| v.is_object() || v.is_array());
            let data = structured.unwrap_or_else(|| (*data).into());
            self.frames.push(json!({ "event": name, "channel": channel, "data": data }).to_string());
        }
    }

    /// To be called a few times a second. Fails if the upstream has gone silent.
    pub fn tick(&mut self, now: Instant) -> Result<(), &'static str> {
        if now >= self.heard + self.silence + ANSWER_TIME {
            return Err(if self.socket_id.is_some() { "it did not answer a ping" } else { "it sent no greeting" });
        }
        if now >= self.heard + self.silence && !std::mem::replace(&mut self.is_pinged, true) {
            self.frames.push(frame("pusher:ping", json!({})));
        }
        let is_due = |step: &Step| match *step {
            Step::Asked { until } | Step::AwaitingCache { until } | Step::Refused { until } => until <= now,
            Step::Live => false,
        };
        let due: Vec<_> = self.steps.extract_if(|_, step| is_due(step)).collect();
        for (channel, step) in &due {
            match step {
                Step::Asked { .. } => self.refuse(channel.clone(), "it did not answer".into(), now),
                Step::AwaitingCache { .. } => self.settle(channel.clone()),
                Step::Refused { .. } | Step::Live => {}
            }
        }
        if !due.is_empty() {
            self.subscribe(now);
        }
        Ok(())
    }

    pub fn receive(&mut self, text: &str, now: Instant) {
        if self.socket_id.is_some() {
            (self.heard, self.is_pinged, self.last_error) = (now, false, None);
        }
        match frames::parse(text) {
            Some(Incoming::Established { socket_id, activity_timeout }) => {
                self.silence = activity_timeout.map_or(MAX_SILENCE, |s| Duration::from_secs(s.max(1)).min(MAX_SILENCE));
                (self.socket_id, self.heard, self.is_pinged) = (Some(socket_id), now, false);
                self.reports.push(Report::Connected);
                self.subscribe(now);
            }
            Some(Incoming::Error { code, message, channel }) => self.error(code, message, channel, now),
            Some(Incoming::Ping) => self.frames.push(frame("pusher:pong", json!({}))),
            Some(Incoming::SignedIn) => {
                self.is_signed_in = true;
                self.steps.retain(|channel, _| !channel.starts_with('#'));
                self.subscribe(now);
            }
            Some(Incoming::Subscribed(channel, roster)) => self.subscribed(channel, roster, now),
            Some(Incoming::MemberAdded(channel, id, info)) => self.amend(channel, |roster| roster.insert(id, info)),
            Some(Incoming::MemberRemoved(channel, id)) => self.amend(channel, |roster| roster.remove(&id)),
            Some(Incoming::CacheMiss(channel)) if self.awaits_cache(&channel) => self.settle(channel),
            Some(Incoming::Gap(channels)) => channels.into_iter().for_each(|channel| self.report(channel, News::Gap)),
            Some(Incoming::Event(event)) if self.awaits_cache(&event.channel) => {
                let channel = event.channel.clone();
                self.report(channel.clone(), News::Cached(event));
                self.settle(channel);
            }
            Some(Incoming::Event(event)) => self.report(event.channel.clone(), News::Event(event)),
            Some(Incoming::CacheMiss(_)) | None => {}
        }
    }

    /// Asks for what is wanted. Most errors name no channel, so only one request that can be refused is ever open.
    fn subscribe(&mut self, now: Instant) {
        let Some(socket_id) = &self.socket_id else { return };
        let mut is_busy = self.open_request().is_some();
        for (channel, info) in &self.wants {
            let is_public = channel.access() == Access::Public;
            if self.steps.contains_key(channel) || (!is_public && std::mem::replace(&mut is_busy, true)) {
                continue;
            }
            self.steps.insert(channel.clone(), Step::Asked { until: now + ANSWER_TIME });
            let auth = |data| self.signer.channel_auth(socket_id, channel, data);
            self.frames.push(match channel.access() {
                Access::User(id) if !self.is_signed_in => {
                    let user_data = json!({ "id": id }).to_string();
                    frame(
                        "pusher:signin",
                        json!({ "auth": self.signer.user_auth(socket_id, &user_data), "user_data": user_data }),
                    )
                }
                Access::Public | Access::User(_) => {
                    frame("pusher:subscribe", json!({ "channel": channel, "auth": "" }))
                }
                Access::Private => frame("pusher:subscribe", json!({ "channel": channel, "auth": auth(None) })),
                Access::Presence => {
                    let info = info.as_ref().map_or(String::new(), |info| format!(",\"user_info\":{info}"));
                    let data = format!("{{\"user_id\":{}{info}}}", json!(self.user));
                    frame(
                        "pusher:subscribe",
                        json!({ "channel": channel, "auth": auth(Some(&data)), "channel_data": data }),
                    )
                }
            });
        }
    }

    fn subscribed(&mut self, channel: ChannelName, mut roster: Roster, now: Instant) {
        if !matches!(self.steps.get(&channel), Some(Step::Asked { .. })) {
            return;
        }
        self.report(channel.clone(), News::Subscribed);
        if let Some(user) = self.user.clone().filter(|_| channel.is_presence()) {
            let info = roster.entry(user).or_default();
            *info = info.take().or_else(|| self.wants.get(&channel)?.clone());
            self.rosters.insert(channel.clone(), roster.clone());
            self.report(channel.clone(), News::Roster(roster));
        }
        if channel.is_cached() {
            self.steps.insert(channel, Step::AwaitingCache { until: now + CACHE_TIME });
        } else {
            self.settle(channel);
        }
        if self.steps.len() < self.wants.len() {
            self.subscribe(now);
        }
    }

    fn error(&mut self, code: Option<u16>, message: String, channel: Option<ChannelName>, now: Instant) {
        let asked = channel.or_else(|| self.open_request().cloned());
        let asked = asked.filter(|channel| matches!(self.steps.get(channel), Some(Step::Asked { .. })));
        // That code is about a client event.
        if let Some(channel) = asked.filter(|_| code != Some(RATE_LIMITED)) {
            self.refuse(channel, message.clone(), now);
            self.subscribe(now);
        } else {
            self.last_error = Some((code, message));
        }
    }

    fn refuse(&mut self, channel: ChannelName, reason: String, now: Instant) {
        // If the error was about something else, the next try must not be refused as a repeat.
        self.frames.push(frame("pusher:unsubscribe", json!({ "channel": channel })));
        self.steps.insert(channel.clone(), Step::Refused { until: now + RETRY_TIME });
        self.report(channel, News::Refused(reason));
    }

    fn settle(&mut self, channel: ChannelName) {
        self.steps.insert(channel.clone(), Step::Live);
        self.report(channel, News::Settled);
    }

    fn amend(&mut self, channel: ChannelName, change: impl FnOnce(&mut Roster) -> Option<Info>) {
        if let Some(roster) = self.rosters.get_mut(&channel) {
            change(roster);
            self.reports.push(Report::Channel(channel, News::Roster(roster.clone())));
        }
    }

    fn open_request(&self) -> Option<&ChannelName> {
        let asked = self.steps.iter().filter(|(_, step)| matches!(step, Step::Asked { .. }));
        asked.map(|(channel, _)| channel).find(|channel| channel.access() != Access::Public)
    }

    fn awaits_cache(&self, channel: &ChannelName) -> bool {
        matches!(self.steps.get(channel), Some(Step::AwaitingCache { .. }))
    }

    fn report(&mut self, channel: ChannelName, news: News) {
        self.reports.push(Report::Channel(channel, news));
    }
}

fn frame(event: &str, data: Value) -> String {
    json!({ "event": event, "data": data }).to_string()
}
