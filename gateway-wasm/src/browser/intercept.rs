//! Reads a page's request.

use wasm_bindgen::prelude::*;

use super::Shell;
use super::js::{self, text};
use crate::config::is_event_stream;
use crate::engine::{Browser, Join};
use crate::mark::Mark;
use crate::request::{Cursor, Headers, LAST_EVENT_ID, Request};

impl Shell {
    /// Gives nothing unless it asks for a stream.
    pub(super) fn read_request(&self, original: &web_sys::Request, client: String) -> Result<Option<Join>, JsValue> {
        let (marked_url, method) = (original.url(), original.method());
        let (url, mark) = Mark::split(&marked_url);
        let rule = self.config.rule_for(url);
        let accept = original.headers().get("accept")?.unwrap_or_default();
        // WebKit drops the `Accept` of a cross-origin `fetch` when it follows our redirect.
        let is_back = matches!(mark, Some(Mark::Worker { .. }));
        if !is_back && !rule.takes(&method, &accept) {
            return Ok(None);
        }
        let like_event_source = method == "GET" && is_event_stream(&accept) && text(original, "cache") == "no-store";
        let mut headers: Headers = js::from_js(original.headers().into())?;
        headers.retain(|(name, value)| !self.is_added_by_browser(name, value, like_event_source));
        let request = Request {
            method,
            url: url.into(),
            headers,
            credentials: text(original, "credentials"),
            mode: text(original, "mode"),
            redirect: text(original, "redirect"),
            referrer: text(original, "referrer"),
            referrer_policy: text(original, "referrerPolicy"),
            same_origin: Request::origin_of(url) == js::scope().origin(),
            like_event_source,
        };
        let last_event_id = original.headers().get(LAST_EVENT_ID)?.map(|value| self.read_cursor(value));
        Ok(Some(Join {
            request,
            rule,
            client,
            mark,
            last_event_id,
            is_carried: false,
            date: js_sys::Date::now() as u64,
        }))
    }

    /// The browser adds such a header again, and as ours it would cost a preflight.
    fn is_added_by_browser(&self, name: &str, value: &str, like_event_source: bool) -> bool {
        let bypasses_cache = matches!(name, "cache-control" | "pragma") && value == "no-cache";
        name == LAST_EVENT_ID
            || name.starts_with("sec-")
            || value == self.user_agent
            || (bypasses_cache && like_event_source && self.browser == Browser::WebKit)
    }

    /// WebKit shows the header as text, and the others as its bytes.
    fn read_cursor(&self, value: String) -> Cursor {
        if self.browser == Browser::WebKit { value.into_bytes() } else { js::from_byte_string(&value) }
    }
}
