//! The requests that are left to the browser, and why.

use crate::config::Mode;
use crate::engine::io::Join;
use crate::engine::quirks::Quirks;
use crate::engine::recent::Recent;
use crate::engine::timers::Millis;
use crate::request::{Request, redact};

/// The reason to leave a request alone that shows in the request itself, if there is one.
pub fn reason(Join { request, rule, last_event_id, .. }: &Join, quirks: Quirks) -> Option<&'static str> {
    let has_empty_header = || {
        request.key(rule).headers.iter().any(|(_, value)| value.is_empty())
            || last_event_id.as_ref().is_some_and(Vec::is_empty)
    };
    if rule.mode == Some(Mode::Direct) {
        Some("a rule leaves it to the browser")
    } else if request.has_userinfo() {
        Some("its URL holds a user name, so only the browser may send it")
    } else if quirks.blanks_headers && has_empty_header() {
        Some("a header is empty or not ASCII, so only the browser knows its value")
    } else {
        None
    }
}

#[derive(PartialEq)]
pub struct Left {
    pub method: String,
    pub url: String,
    pub since: Millis,
    pub reason: &'static str,
}

/// The latest of them, for `status()`.
#[derive(Default)]
pub struct Direct(pub Recent<Left, 32>);

impl Direct {
    pub fn note(&mut self, now: Millis, request: &Request, reason: &'static str) {
        let url = redact(&request.url);
        let known = self.0.take(|known| known.url == url && known.method == request.method);
        let since = known.map_or(now, |known| known.since);
        self.0.put(Left { method: request.method.clone(), url, since, reason });
    }
}
