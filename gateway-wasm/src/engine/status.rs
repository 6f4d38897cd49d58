//! What `tabwire.status()` shows. Nothing in it is a credential.

use std::rc::Rc;

use serde::Serialize;

use super::arrival::State;
use super::group::Group;
use super::room::{Protocol, SLOTS};
use super::stream::{Route, Stream};
use super::{Engine, Millis};
use crate::config::Mode;
use crate::request::{Request, redact};

const PROXY_ADVICE: &str = "only `tabwire proxy` can put these streams on one connection with nothing guessed";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    pub state: &'static str,
    pub reason: Option<String>,
    pub streams: u32,
    /// Requests to servers, links included.
    pub upstreams: u32,
    /// Those of them that the proxy carries.
    pub carried: u32,
    pub counters: Counters,
    /// One entry for each key and for each link, the oldest first; then what was lately left to the browser.
    pub keys: Vec<KeyStatus>,
}

/// Totals for this run of the worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// Merges at a common event of connections that had not differed.
    pub proofs: u32,
    /// All other merges.
    pub guesses: u32,
    /// Times that an origin's last connection went to a stream.
    pub stalls: u32,
    /// Times that the gateway had to leave one stream, or all, to the browser.
    pub step_asides: u32,
}

impl Counters {
    pub(super) fn note_guess(&mut self, group: &Group) {
        self.guesses += 1;
        group.guesses.set(group.guesses.get() + 1);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyStatus {
    pub method: String,
    pub url: String,
    pub mode: &'static str,
    pub credentials: bool,
    /// Names only.
    pub headers: Vec<String>,
    #[serde(rename = "tabs")]
    pub streams: u32,
    pub upstreams: u32,
    pub guesses: u32,
    pub age_seconds: u32,
    pub not_shared: Option<&'static str>,
    pub advice: Option<&'static str>,
}

/// A request that the browser serves.
#[derive(PartialEq)]
pub struct Direct {
    method: String,
    url: String,
    since: Millis,
    reason: Reason,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Rule,
    NotAGet,
    Userinfo,
    HiddenHeader,
    UnknownCursor,
    Preflight,
}

impl Engine {
    pub fn status(&self, now: Millis) -> Status {
        let mut entries: Vec<(&Stream, KeyStatus)> = Vec::new();
        for stream in self.streams.iter().filter(|stream| stream.route != Route::Over) {
            match entries.iter_mut().find(|(first, _)| are_listed_together(first, stream)) {
                Some((_, entry)) => entry.streams += 1,
                None => entries.push((stream, self.describe(now, stream))),
            }
        }
        let mut keys: Vec<_> = entries.into_iter().map(|(_, entry)| entry).collect();
        keys.extend(self.direct.iter().map(|direct| direct.describe(now)));
        let carried_links = self.links.iter().filter(|link| link.is_carried()).count();
        Status {
            state: match self.state {
                State::Unavailable(_) => "unavailable",
                State::Disabled => "disabled",
                _ if now < self.updating_until => "updating",
                _ => "on",
            },
            reason: self.unavailability().map(String::from),
            streams: keys.iter().map(|key| key.streams).sum(),
            upstreams: (self.upstreams.len() + self.links.len()) as u32,
            carried: (self.upstreams.iter().filter(|upstream| upstream.is_carried).count() + carried_links) as u32,
            counters: self.counters,
            keys,
        }
    }

    pub(super) fn note_direct(&mut self, request: &Request, reason: Reason) {
        if matches!(reason, Reason::UnknownCursor | Reason::Preflight) {
            self.counters.step_asides += 1;
        }
        let url = redact(&request.url);
        let known = self.direct.take(|known| known.url == url && known.method == request.method);
        let since = known.map_or(self.now, |known| known.since);
        self.direct.put(Direct { method: request.method.clone(), url, since, reason });
    }

    fn describe(&self, now: Millis, stream: &Stream) -> KeyStatus {
        let group = &stream.group;
        let entry = KeyStatus {
            method: group.key.method.clone(),
            credentials: group.key.cookies,
            streams: 1,
            age_seconds: age(now, stream.joined_at),
            ..KeyStatus::default()
        };
        if let Some(link) = self.links.iter().find(|link| link.carries(stream)) {
            return KeyStatus { url: format!("{}/sse", link.bridge.app_url), mode: "link", upstreams: 1, ..entry };
        }
        let own = || self.upstreams.iter().filter(|upstream| Rc::ptr_eq(&upstream.group, group));
        let upstreams = own().count();
        let is_exact = upstreams > 0 && own().all(|upstream| upstream.is_exact());
        let names = group.key.headers.iter().map(|(name, _)| name.clone());
        KeyStatus {
            url: redact(&group.key.url),
            mode: if is_exact { "exact" } else { group.mode.name() },
            headers: names.filter(|name| !name.starts_with("accept")).collect(),
            upstreams: upstreams as u32,
            guesses: group.guesses.get(),
            not_shared: self.why_not_shared(group, upstreams).filter(|_| !is_exact),
            advice: (!is_exact && self.needs_proxy(group)).then_some(PROXY_ADVICE),
            ..entry
        }
    }

    fn why_not_shared(&self, group: &Group, upstreams: usize) -> Option<&'static str> {
        let mut keys = self.streams.iter().map(|other| &other.group.key);
        let namesake = keys.find(|other| other.url == group.key.url && **other != group.key);
        Some(match namesake {
            _ if group.key.method != "GET" => "only a GET can be shared",
            _ if group.is_bound.get() => "its first event binds each stream to its own connection",
            _ if upstreams == 0 => "it is waiting for a connection",
            _ if upstreams > 1 && group.may_guess() => "a hand-over is under way",
            _ if upstreams > 1 && group.is_one_shot.get() => "each request gets an answer of its own, which soon ends",
            _ if upstreams > 1 && !group.may_merge() => "its connections have differed, so it waits for want of room",
            _ if upstreams > 1 && group.is_proven.get() => "it waits for a common event",
            _ if upstreams > 1 => "it waits for a common event, 30 s of silence, or want of room",
            Some(other) if other.cookies != group.key.cookies => "other streams of this URL differ in credentials",
            Some(_) => "other streams of this URL differ in their headers",
            None => return None,
        })
    }

    fn needs_proxy(&self, group: &Group) -> bool {
        let is_personal = group.is_bound.get() || group.is_personal();
        let is_full = self.slots_in_use(group.origin()) > SLOTS;
        self.protocol(group.origin()) != Protocol::Multiplexed && (is_personal || is_full)
    }
}

impl Direct {
    fn describe(&self, now: Millis) -> KeyStatus {
        KeyStatus {
            method: self.method.clone(),
            url: self.url.clone(),
            mode: Mode::Direct.name(),
            age_seconds: age(now, self.since),
            not_shared: Some(match self.reason {
                Reason::Rule => "a rule leaves it to the browser",
                Reason::NotAGet => "only a GET can be shared",
                Reason::Userinfo => "its URL holds a user name, so only the browser may send it",
                Reason::HiddenHeader => "a header is empty or not ASCII, so only the browser knows its value",
                Reason::UnknownCursor => "only the browser knows its cursor",
                Reason::Preflight => "its server refuses the preflight for Last-Event-ID",
            }),
            advice: (self.reason == Reason::NotAGet).then_some(PROXY_ADVICE),
            ..KeyStatus::default()
        }
    }
}

fn age(now: Millis, since: Millis) -> u32 {
    ((now - since) / 1000) as u32
}

fn are_listed_together(one: &Stream, other: &Stream) -> bool {
    match (one.route, other.route) {
        (Route::Link(one, _), Route::Link(other, _)) => one == other,
        (Route::Link(..), _) | (_, Route::Link(..)) => false,
        _ => Rc::ptr_eq(&one.group, &other.group),
    }
}
