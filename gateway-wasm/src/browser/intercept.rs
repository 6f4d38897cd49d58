//! Reads a page's request.

use wasm_bindgen::prelude::*;

use super::js::{self, text};
use crate::config::{Config, is_event_stream};
use crate::engine::{Join, Quirks};
use crate::mark::Mark;
use crate::request::{LAST_EVENT_ID, Request};

/// Gives nothing unless it asks for a stream.
pub fn read(original: &JsValue, client: String, config: &Config, quirks: Quirks) -> Option<Join> {
    let marked_url = text(original, "url");
    let (url, mark) = Mark::split(&marked_url);
    let method = text(original, "method");
    let rule = config.rule_for(url);
    let mut headers = js::read_headers(&js::get(original, "headers"));
    let header = |wanted| headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
    let accept = header("accept").unwrap_or_default();
    // WebKit drops the `Accept` of a cross-origin `fetch` when it follows our redirect.
    let is_back = matches!(mark, Some(Mark::Worker { .. } | Mark::Fetch { .. }));
    if !is_back && !rule.takes(&method, &accept) {
        return None;
    }
    let decode = |value: String| if quirks.decodes_cursor { value.into_bytes() } else { js::from_byte_string(&value) };
    let last_event_id = header(LAST_EVENT_ID).map(decode);
    let like_event_source = is_event_stream(&accept) && text(original, "cache") == "no-store";

    // The browser adds such a header again, and as ours it would cost a preflight.
    let user_agent = js::user_agent();
    headers.retain(|(name, value)| {
        let bypasses_cache = matches!(name.as_str(), "cache-control" | "pragma") && value == "no-cache";
        let is_browsers = name == LAST_EVENT_ID || name.starts_with("sec-") || *value == user_agent;
        !(is_browsers || bypasses_cache && like_event_source && quirks.shows_cache_headers)
    });
    let request = Request {
        method,
        url: url.into(),
        headers,
        credentials: text(original, "credentials"),
        mode: text(original, "mode"),
        redirect: text(original, "redirect"),
        referrer: text(original, "referrer"),
        referrer_policy: text(original, "referrerPolicy"),
        same_origin: Request::origin_of(url) == text(&js_sys::global(), "origin"),
        like_event_source,
    };
    Some(Join { request, rule, client, mark, last_event_id, date: js_sys::Date::now() as u64 })
}
