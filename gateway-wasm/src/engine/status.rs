//! What `tabwire.status()` shows. Nothing in it is a credential.

use super::Engine;
use super::arrival::State;
use super::io::Counters;
use super::reply::{Reply, Route};
use super::source::Protocol;
use super::source::shared::{Group, Kind};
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
    /// One entry for each link, then for each key, then for what was lately left to the browser.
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

/// Describes the engine as it is at `now`.
pub fn survey(Engine { cx, arrivals, replies, sources, .. }: &Engine, now: Millis) -> Status {
    let clock = Clock::at(now);
    let streams = || replies.iter().filter(|reply| !reply.is_over());
    let mut keys = Vec::new();
    for link in &sources.bridges.links {
        let members = count(now, streams().filter(|reply| reply.reads(link.id)));
        let url = format!("{}/sse", link.bridge.app_url);
        keys.push(KeyStatus { url, mode: "link", credentials: link.bridge.cookies, upstreams: 1, ..members });
    }
    for group @ Group { key, .. } in &sources.shared.groups {
        let members = count(now, streams().filter(|one| group.holds(one) && !matches!(one.route, Route::Link(..))));
        if members.streams == 0 {
            continue;
        }
        let usage = sources.usage(&clock, key.origin());
        let is_personal = group.kind != Kind::Shareable || group.findings.has_differed;
        let needs_proxy = usage.is_full() || (is_personal && usage.protocol != Protocol::Multiplexed);
        let names = key.headers.iter().map(|(name, _)| name.clone());
        keys.push(KeyStatus {
            url: redact(&key.url),
            mode: key.mode.name(),
            credentials: key.cookies,
            headers: names.filter(|name| !name.starts_with("accept")).collect(),
            upstreams: group.upstreams.len() as u32,
            guesses: group.guesses,
            not_shared: why_not_shared(group, members.waiting, replies),
            advice: needs_proxy.then_some(PROXY_ADVICE),
            ..members
        });
    }
    keys.extend(arrivals.direct.0.iter().map(|left| KeyStatus {
        method: left.method.clone(),
        url: left.url.clone(),
        mode: Mode::Direct.name(),
        age_seconds: seconds(now - left.since),
        not_shared: Some(left.reason),
        advice: (left.method != "GET").then_some(PROXY_ADVICE),
        ..KeyStatus::default()
    }));
    let (state, reason) = match &arrivals.state {
        State::Unavailable(reason) => ("unavailable", Some(reason.clone())),
        State::Disabled => ("disabled", None),
        _ if arrivals.is_updating(&clock) => ("updating", None),
        _ => ("on", None),
    };
    let KeyStatus { streams, waiting, .. } = count(now, streams());
    Status {
        state,
        reason,
        streams,
        waiting,
        upstreams: sources.connections().count() as u32,
        counters: cx.counters,
        keys,
    }
}

fn count<'a>(now: Millis, streams: impl Iterator<Item = &'a Reply>) -> KeyStatus {
    let mut entry = KeyStatus { method: "GET".into(), ..KeyStatus::default() };
    for reply in streams {
        entry.streams += 1;
        entry.waiting += u32::from(reply.is_waiting());
        entry.age_seconds = entry.age_seconds.max(seconds(now - reply.joined_at));
    }
    entry
}

fn seconds(time: Millis) -> u32 {
    (time / 1000) as u32
}

fn why_not_shared(group: &Group, waiting: u32, replies: &[Reply]) -> Option<&'static str> {
    let namesake = replies.iter().find(|other| other.key.url == group.key.url && !group.holds(other));
    Some(match (group.kind, group.upstreams.len()) {
        _ if waiting > 0 => "it is waiting for a connection: on a full origin, hidden tabs take turns",
        (Kind::Bound, _) => "its greeting binds each stream to its own connection",
        (_, 0 | 1) if namesake?.key.cookies == group.key.cookies => "other streams of this URL differ in their headers",
        (_, 0 | 1) => "other streams of this URL differ in credentials",
        (Kind::OneShot, _) => "each request gets an answer of its own, which soon ends",
        _ if group.is_crowded() => "it waits for a common event, or else to restart together",
        _ if group.findings.has_differed => "its connections have differed, so they stay apart while there is room",
        _ => "it waits for a common event, and stays apart until then while there is room",
    })
}
