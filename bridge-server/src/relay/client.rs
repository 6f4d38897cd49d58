//! The client's side of Pusher's protocol, for one connection. Frames and the time go in; frames and reports come out.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use serde_json::{Value, json};
use tabwire_protocol::channel::{Access, ChannelName};

use super::{
    CurrentSigner,
    frames::{self, Incoming, Roster},
};
use crate::model::{Event, Info, UserId, code::RATE_LIMITED};

/// For the greeting, a sign-in, a subscription or a pong.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RETRY_TIME: Duration = Duration::from_secs(5);
/// A cached event follows its `subscription_succeeded` at once, if the upstream caches that kind of channel at all.
const CACHE_TIME: Duration = Duration::from_secs(1);
/// Soketi closes a socket that it has sent nothing for 120 s, so pings never wait longer than this.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// The most subscriptions that are asked for and not yet answered.
const MAX_OPEN_REQUESTS: usize = 256;

pub enum Command {
    /// With the user's info, on a presence channel.
    Subscribe(ChannelName, Info),
    Unsubscribe(ChannelName),
    ClientEvent(Event),
}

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

/// A wanted channel is in one of `unasked`, `asked`, `refused` and `awaiting_cache`, or else it is live. The last three
/// hold the time at which each stops waiting.
pub struct Client {
    signer: CurrentSigner,
    user: Option<UserId>,
    socket_id: Option<String>,
    is_signed_in: bool,
    wanted: HashMap<ChannelName, Info>,
    unasked: BTreeSet<ChannelName>,
    /// In the order of their requests.
    asked: IndexMap<ChannelName, Instant>,
    refused: HashMap<ChannelName, Instant>,
    awaiting_cache: HashMap<ChannelName, Instant>,
    /// The errors that came while requests were open, and named no channel.
    unplaced_errors: VecDeque<String>,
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
    pub fn new(signer: CurrentSigner, user: Option<UserId>, now: Instant) -> Self {
        Self {
            signer,
            user,
            socket_id: None,
            is_signed_in: false,
            wanted: HashMap::new(),
            unasked: BTreeSet::new(),
            asked: IndexMap::new(),
            refused: HashMap::new(),
            awaiting_cache: HashMap::new(),
            unplaced_errors: VecDeque::new(),
            rosters: HashMap::new(),
            silence: Duration::ZERO,
            heard: now,
            is_pinged: true,
            last_error: None,
            frames: Vec::new(),
            reports: Vec::new(),
        }
    }

    /// Forgets all but the wanted channels, and waits for a new connection's greeting.
    pub fn restart(&mut self, now: Instant) {
        let wanted = mem::take(&mut self.wanted);
        let unasked = wanted.keys().cloned().collect();
        *self = Self { wanted, unasked, ..Self::new(self.signer.clone(), self.user.clone(), now) };
    }

    pub fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Subscribe(channel, info) => {
                self.wanted.insert(channel.clone(), info);
                self.unasked.insert(channel);
            }
            Command::Unsubscribe(channel) => self.unsubscribe(&channel),
            Command::ClientEvent(event) => self.send_client_event(event),
        }
        self.advance(now);
    }

    /// To be called a few times a second. Fails if the upstream has gone silent.
    pub fn tick(&mut self, now: Instant) -> Result<(), &'static str> {
        if now >= self.heard + self.silence + ANSWER_TIME {
            return Err(if self.socket_id.is_some() { "it did not answer a ping" } else { "it sent no greeting" });
        }
        if now >= self.heard + self.silence && !mem::replace(&mut self.is_pinged, true) {
            self.frames.push(frame("pusher:ping", json!({})));
        }
        let is_due = |_: &ChannelName, until: &mut Instant| *until <= now;
        for (channel, _) in self.asked.extract_if(.., is_due).collect::<Vec<_>>() {
            let reason = self.unplaced_errors.pop_front().unwrap_or_else(|| "it did not answer".into());
            self.refuse(channel, reason, now);
        }
        for (channel, _) in self.awaiting_cache.extract_if(is_due) {
            self.reports.push(Report::Channel(channel, News::Settled));
        }
        for (channel, _) in self.refused.extract_if(is_due) {
            // If the upstream has the subscription after all, the next request must not be refused as a repeat.
            self.frames.push(frame("pusher:unsubscribe", json!({ "channel": channel })));
            self.unasked.insert(channel);
        }
        self.advance(now);
        Ok(())
    }

    pub fn receive(&mut self, text: &str, now: Instant) {
        if self.socket_id.is_some() {
            self.hear(now);
        }
        match frames::parse(text) {
            Some(Incoming::Established { socket_id, activity_timeout }) => {
                self.silence = activity_timeout.map_or(MAX_SILENCE, |s| Duration::from_secs(s.max(1)).min(MAX_SILENCE));
                self.socket_id = Some(socket_id);
                self.hear(now);
                self.reports.push(Report::Connected);
            }
            Some(Incoming::Error { code, message, channel }) => self.error(code, message, channel, now),
            Some(Incoming::Ping) => self.frames.push(frame("pusher:pong", json!({}))),
            Some(Incoming::SignedIn) => {
                self.is_signed_in = true;
                let waiting = self.asked.extract_if(.., |channel, _| matches!(channel.access(), Access::User(_)));
                self.unasked.extend(waiting.map(|(channel, _)| channel));
            }
            Some(Incoming::Subscribed(channel, roster)) => self.subscribed(channel, roster, now),
            Some(Incoming::MemberAdded(channel, id, info)) => self.amend(channel, |roster| roster.insert(id, info)),
            Some(Incoming::MemberRemoved(channel, id)) => self.amend(channel, |roster| roster.remove(&id)),
            Some(Incoming::CacheMiss(channel)) if self.awaiting_cache.contains_key(&channel) => self.settle(channel),
            Some(Incoming::Gap(channels)) => channels.into_iter().for_each(|channel| self.report(channel, News::Gap)),
            Some(Incoming::Event(event)) if self.awaiting_cache.contains_key(&event.channel) => {
                let channel = event.channel.clone();
                self.report(channel.clone(), News::Cached(event));
                self.settle(channel);
            }
            Some(Incoming::Event(event)) => self.report(event.channel.clone(), News::Event(event)),
            Some(Incoming::CacheMiss(_)) | None => {}
        }
        self.advance(now);
    }

    fn hear(&mut self, now: Instant) {
        self.heard = now;
        self.is_pinged = false;
        self.last_error = None;
    }

    /// Most errors name no channel. Once there is one for each open request, those requests are the refused ones.
    fn advance(&mut self, now: Instant) {
        if self.unplaced_errors.len() >= self.asked.len() {
            let reasons = mem::take(&mut self.unplaced_errors);
            for (channel, reason) in mem::take(&mut self.asked).into_keys().zip(reasons) {
                self.refuse(channel, reason, now);
            }
        }
        let Some(socket_id) = &self.socket_id else { return };
        while self.asked.len() < MAX_OPEN_REQUESTS
            && let Some(channel) = self.unasked.pop_first()
        {
            self.frames.push(self.request(socket_id, &channel));
            self.asked.insert(channel, now + ANSWER_TIME);
        }
    }

    /// The frame that subscribes to a channel, or the sign-in that must come before it.
    fn request(&self, socket_id: &str, channel: &ChannelName) -> String {
        let signer = self.signer.load();
        let auth = |data| signer.channel_auth(socket_id, channel, data);
        match channel.access() {
            Access::User(id) if !self.is_signed_in => {
                let user_data = json!({ "id": id }).to_string();
                let auth = signer.user_auth(socket_id, &user_data);
                frame("pusher:signin", json!({ "auth": auth, "user_data": user_data }))
            }
            Access::Public | Access::User(_) => frame("pusher:subscribe", json!({ "channel": channel, "auth": "" })),
            Access::Private => frame("pusher:subscribe", json!({ "channel": channel, "auth": auth(None) })),
            Access::Presence => {
                let info = self.wanted[channel].as_ref().map_or(String::new(), |info| format!(",\"user_info\":{info}"));
                let data = format!("{{\"user_id\":{}{info}}}", json!(self.user));
                let auth = auth(Some(&data));
                frame("pusher:subscribe", json!({ "channel": channel, "auth": auth, "channel_data": data }))
            }
        }
    }

    fn unsubscribe(&mut self, channel: &ChannelName) {
        self.wanted.remove(channel);
        self.rosters.remove(channel);
        self.stop_waiting(channel);
        if !self.unasked.remove(channel) {
            self.frames.push(frame("pusher:unsubscribe", json!({ "channel": channel })));
        }
    }

    fn send_client_event(&mut self, Event { channel, name, data, .. }: Event) {
        let is_confirmed = self.was_asked(&channel) && !self.asked.contains_key(&channel);
        if is_confirmed && !self.refused.contains_key(&channel) {
            // Reverb takes only an object or an array.
            let structured = serde_json::from_str::<Value>(&data).ok().filter(|v| v.is_object() || v.is_array());
            let data = structured.unwrap_or_else(|| (*data).into());
            self.frames.push(json!({ "event": name, "channel": channel, "data": data }).to_string());
        }
    }

    /// A confirmation counts even after a refusal, whose error may have been about something else. So does a second
    /// one: the first then answered a request that was withdrawn, and events may have fallen between the two.
    fn subscribed(&mut self, channel: ChannelName, mut roster: Roster, now: Instant) {
        if !self.was_asked(&channel) {
            return;
        }
        self.stop_waiting(&channel);
        self.report(channel.clone(), News::Subscribed);
        if let Some(user) = self.user.clone().filter(|_| channel.is_presence()) {
            let info = roster.entry(user).or_default();
            *info = info.take().or_else(|| self.wanted[&channel].clone());
            self.rosters.insert(channel.clone(), roster.clone());
            self.report(channel.clone(), News::Roster(roster));
        }
        if channel.is_cached() {
            self.awaiting_cache.insert(channel, now + CACHE_TIME);
        } else {
            self.settle(channel);
        }
    }

    fn error(&mut self, code: Option<u16>, message: String, channel: Option<ChannelName>, now: Instant) {
        // That code is about a client event.
        let may_refuse = code != Some(RATE_LIMITED) && !self.asked.is_empty();
        match channel {
            None if may_refuse => self.unplaced_errors.push_back(message),
            Some(channel) if may_refuse && self.asked.contains_key(&channel) => self.refuse(channel, message, now),
            _ => self.last_error = Some((code, message)),
        }
    }

    fn refuse(&mut self, channel: ChannelName, reason: String, now: Instant) {
        self.stop_waiting(&channel);
        self.refused.insert(channel.clone(), now + RETRY_TIME);
        self.report(channel, News::Refused(reason));
    }

    fn settle(&mut self, channel: ChannelName) {
        self.stop_waiting(&channel);
        self.report(channel, News::Settled);
    }

    fn stop_waiting(&mut self, channel: &ChannelName) {
        self.asked.shift_remove(channel);
        self.refused.remove(channel);
        self.awaiting_cache.remove(channel);
    }

    fn was_asked(&self, channel: &ChannelName) -> bool {
        self.wanted.contains_key(channel) && !self.unasked.contains(channel)
    }

    fn amend(&mut self, channel: ChannelName, change: impl FnOnce(&mut Roster) -> Option<Info>) {
        if let Some(roster) = self.rosters.get_mut(&channel) {
            change(roster);
            self.reports.push(Report::Channel(channel, News::Roster(roster.clone())));
        }
    }

    fn report(&mut self, channel: ChannelName, news: News) {
        self.reports.push(Report::Channel(channel, news));
    }
}

fn frame(event: &str, data: Value) -> String {
    json!({ "event": event, "data": data }).to_string()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arc_swap::ArcSwap;

    use super::*;
    use crate::{auth::Signer, config::AppConfig};

    const UNNAMED_ERROR: &str = r#"{"event":"pusher:error","data":{"message":"no"}}"#;

    /// A client that has been greeted, and has asked for `private-0` and so on.
    fn asking_for(count: usize, now: Instant) -> Client {
        let mut client = Client::new(Arc::new(ArcSwap::from_pointee(Signer::of(&AppConfig::default()))), None, now);
        client.receive(r#"{"event":"pusher:connection_established","data":{"socket_id":"1.1"}}"#, now);
        for number in 0..count {
            client.obey(Command::Subscribe(format!("private-{number}").parse().unwrap(), None), now);
        }
        client
    }

    fn confirm(client: &mut Client, number: usize, now: Instant) {
        let event = "pusher_internal:subscription_succeeded";
        client.receive(&json!({ "event": event, "channel": format!("private-{number}") }).to_string(), now);
    }

    fn outcomes(client: &mut Client) -> Vec<String> {
        let outcome = |report| match report {
            Report::Channel(channel, News::Subscribed) => Some(format!("{channel} yes")),
            Report::Channel(channel, News::Refused(reason)) => Some(format!("{channel} {reason}")),
            _ => None,
        };
        client.reports.drain(..).filter_map(outcome).collect()
    }

    #[test]
    fn requests_go_out_side_by_side_up_to_a_limit() {
        let now = Instant::now();
        let mut client = asking_for(MAX_OPEN_REQUESTS + 10, now);
        assert_eq!(client.frames.len(), MAX_OPEN_REQUESTS);
        confirm(&mut client, 5, now);
        assert_eq!(client.frames.len(), MAX_OPEN_REQUESTS + 1);
    }

    #[test]
    fn an_error_with_no_channel_is_for_the_request_that_is_left() {
        let now = Instant::now();
        let mut client = asking_for(3, now);
        client.receive(UNNAMED_ERROR, now);
        confirm(&mut client, 2, now);
        confirm(&mut client, 0, now);
        assert_eq!(outcomes(&mut client), ["private-2 yes", "private-0 yes", "private-1 no"]);

        client.frames.clear();
        client.tick(now + RETRY_TIME).unwrap();
        assert!(matches!(&client.frames[..], [first, second]
            if first.contains("pusher:unsubscribe") && second.contains("pusher:subscribe")));
    }

    #[test]
    fn an_error_about_something_else_delays_no_subscription() {
        let now = Instant::now();
        let mut client = asking_for(1, now);
        client.receive(UNNAMED_ERROR, now);
        confirm(&mut client, 0, now);
        assert_eq!(outcomes(&mut client), ["private-0 no", "private-0 yes"]);
        client.tick(now + RETRY_TIME).unwrap();
        assert_eq!(client.frames.len(), 1);
    }

    #[test]
    fn a_request_that_was_withdrawn_and_repeated_is_confirmed_twice() {
        let now = Instant::now();
        let mut client = asking_for(1, now);
        let channel: ChannelName = "private-0".parse().unwrap();
        client.obey(Command::Unsubscribe(channel.clone()), now);
        client.obey(Command::Subscribe(channel, None), now);
        confirm(&mut client, 0, now);
        confirm(&mut client, 0, now);
        assert_eq!(outcomes(&mut client), ["private-0 yes", "private-0 yes"]);
    }
}
