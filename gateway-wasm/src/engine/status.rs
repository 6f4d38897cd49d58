//! What `tabwire.status()` shows. Nothing in it is a credential.

use super::arrival::{Arrivals, State};
use super::io::Counters;
use super::reply::{Reply, Route};
use super::source::bridge::Bridges;
use super::source::direct::{Left, Reason};
use super::source::shared::{Group, Kind, Shared};
use super::source::slots::Slots;
use super::source::{Protocol, room};
use super::timers::{Clock, Millis};
use crate::config::Mode;
use crate::request::redact;

const PROXY_ADVICE: &str = "`tabwire proxy` keeps each of these streams live and its own, on one connection";

#[derive(Debug)]
pub struct Status {
    pub state: &'static str,
    pub reason: Option<String>,
    pub streams: u32,
    pub waiting: u32,
    /// Requests to servers, links included.
    pub upstreams: u32,
    pub counters: Counters,
    /// One entry for each key and for each link, the oldest first; then what was lately left to the browser.
    pub keys: Vec<KeyStatus>,
}

#[derive(Debug, Default)]
pub struct KeyStatus {
    pub method: String,
    pub url: String,
    pub mode: &'static str,
    pub credentials: bool,
    /// Names only.
    pub headers: Vec<String>,
    pub streams: u32,
    pub waiting: u32,
    pub upstreams: u32,
    pub guesses: u32,
    pub age_seconds: u32,
    pub not_shared: Option<&'static str>,
    pub advice: Option<&'static str>,
}

pub struct Survey<'a> {
    pub now: Millis,
    pub arrivals: &'a Arrivals,
    pub replies: &'a [Reply],
    pub shared: &'a Shared,
    pub bridges: &'a Bridges,
    pub slots: &'a Slots,
}

impl Survey<'_> {
    pub fn status(&self, counters: Counters) -> Status {
        let mut firsts: Vec<&Reply> = Vec::new();
        for reply in self.replies.iter().filter(|reply| !reply.is_over()) {
            if !firsts.iter().any(|first| are_listed_together(first, reply)) {
                firsts.push(reply);
            }
        }
        let mut keys: Vec<_> = firsts.into_iter().map(|first| self.describe(first)).collect();
        keys.extend(self.arrivals.direct.0.iter().map(|left| self.describe_left(left)));
        let (state, reason) = match &self.arrivals.state {
            State::Unavailable(reason) => ("unavailable", Some(reason.clone())),
            State::Disabled => ("disabled", None),
            _ if self.arrivals.is_updating(&Clock::at(self.now)) => ("updating", None),
            _ => ("on", None),
        };
        Status {
            state,
            reason,
            streams: keys.iter().map(|key| key.streams).sum(),
            waiting: keys.iter().map(|key| key.waiting).sum(),
            upstreams: (self.shared.connections().count() + self.bridges.links.len()) as u32,
            counters,
            keys,
        }
    }

    fn describe(&self, first: &Reply) -> KeyStatus {
        let key = &first.key;
        let members = || self.replies.iter().filter(|reply| !reply.is_over() && are_listed_together(first, reply));
        let waiting = members().filter(|reply| reply.is_waiting()).count() as u32;
        let entry = KeyStatus {
            method: "GET".into(),
            credentials: key.cookies,
            streams: members().count() as u32,
            waiting,
            age_seconds: self.age(first.joined_at),
            ..KeyStatus::default()
        };
        if let (Route::Link(..), Some(bridge)) = (&first.route, &key.bridge) {
            return KeyStatus { url: format!("{}/sse", bridge.app_url), mode: "link", upstreams: 1, ..entry };
        }
        let group = self.shared.groups.iter().find(|group| group.holds(first));
        let usage =
            room::usage(self.shared, self.bridges, key.origin(), self.slots.of(&Clock::at(self.now), key.origin()));
        let is_personal = group.is_some_and(|group| group.kind != Kind::Shareable || group.findings.has_differed);
        let needs_proxy = usage.is_full() || (is_personal && usage.protocol != Protocol::Multiplexed);
        let names = key.headers.iter().map(|(name, _)| name.clone());
        KeyStatus {
            url: redact(&key.url),
            mode: first.mode.name(),
            headers: names.filter(|name| !name.starts_with("accept")).collect(),
            upstreams: group.map_or(0, |group| group.upstreams.len() as u32),
            guesses: group.map_or(0, |group| group.guesses),
            not_shared: match waiting {
                0 => group.and_then(why_apart).or_else(|| self.why_another_key(first)),
                _ => Some("it is waiting for a connection: on a full origin, hidden tabs take turns"),
            },
            advice: needs_proxy.then_some(PROXY_ADVICE),
            ..entry
        }
    }

    fn why_another_key(&self, Reply { key, .. }: &Reply) -> Option<&'static str> {
        let namesake = self.replies.iter().find(|other| other.key.url == key.url && other.key != *key)?;
        Some(if namesake.key.cookies == key.cookies {
            "other streams of this URL differ in their headers"
        } else {
            "other streams of this URL differ in credentials"
        })
    }

    fn describe_left(&self, left: &Left) -> KeyStatus {
        KeyStatus {
            method: left.method.clone(),
            url: left.url.clone(),
            mode: Mode::Direct.name(),
            age_seconds: self.age(left.since),
            not_shared: Some(left.reason.text()),
            advice: (left.reason == Reason::NotAGet).then_some(PROXY_ADVICE),
            ..KeyStatus::default()
        }
    }

    fn age(&self, since: Millis) -> u32 {
        ((self.now - since) / 1000) as u32
    }
}

fn why_apart(group: &Group) -> Option<&'static str> {
    Some(match group.kind {
        Kind::Bound => "its greeting binds each stream to its own connection",
        _ if group.upstreams.len() < 2 => return None,
        Kind::OneShot => "each request gets an answer of its own, which soon ends",
        _ if group.is_crowded() => "it waits for a common event, or else to restart together",
        _ if group.findings.has_differed => "its connections have differed, so they stay apart while there is room",
        _ => "it waits for a common event, and stays apart until then while there is room",
    })
}

fn are_listed_together(one: &Reply, other: &Reply) -> bool {
    match (&one.route, &other.route) {
        (Route::Link(one, _), Route::Link(other, _)) => one == other,
        (Route::Link(..), _) | (_, Route::Link(..)) => false,
        _ => one.key == other.key,
    }
}
