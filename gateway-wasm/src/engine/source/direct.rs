//! The requests that are left to the browser, and why.

use crate::config::Mode;
use crate::engine::context::Context;
use crate::engine::io::Join;
use crate::engine::quirks::Quirks;
use crate::engine::recent::Recent;
use crate::engine::timers::Millis;
use crate::request::{Request, redact};

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Rule,
    NotAGet,
    Userinfo,
    HiddenHeader,
    EarlyPage,
    UnknownCursor,
    Preflight,
}

impl Reason {
    /// The reason that shows in the request itself, if there is one.
    pub fn of(Join { request, rule, last_event_id, .. }: &Join, quirks: Quirks) -> Option<Self> {
        let has_empty_header = || {
            request.key(rule).headers.iter().any(|(_, value)| value.is_empty())
                || last_event_id.as_ref().is_some_and(Vec::is_empty)
        };
        if rule.mode == Some(Mode::Direct) {
            Some(Self::Rule)
        } else if request.has_userinfo() {
            Some(Self::Userinfo)
        } else {
            (quirks.blanks_headers && has_empty_header()).then_some(Self::HiddenHeader)
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Rule => "a rule leaves it to the browser",
            Self::NotAGet => "only a GET can be shared",
            Self::Userinfo => "its URL holds a user name, so only the browser may send it",
            Self::HiddenHeader => "a header is empty or not ASCII, so only the browser knows its value",
            Self::EarlyPage => "its page is older than the gateway, so only the browser knows its cursor",
            Self::UnknownCursor => "only the browser knows its cursor",
            Self::Preflight => "its server refuses the preflight for Last-Event-ID",
        }
    }
}

#[derive(PartialEq)]
pub struct Left {
    pub method: String,
    pub url: String,
    pub since: Millis,
    pub reason: Reason,
}

/// The latest of them, for `status()`.
#[derive(Default)]
pub struct Direct(pub Recent<Left, 32>);

impl Direct {
    pub fn note(&mut self, cx: &mut Context, request: &Request, reason: Reason) {
        if matches!(reason, Reason::UnknownCursor | Reason::Preflight) {
            cx.counters.step_asides += 1;
        }
        let url = redact(&request.url);
        let known = self.0.take(|known| known.url == url && known.method == request.method);
        let since = known.map_or(cx.clock.now, |known| known.since);
        self.0.put(Left { method: request.method.clone(), url, since, reason });
    }
}
