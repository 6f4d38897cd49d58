//! The engine's face to JavaScript: what the worker calls becomes an input, and each action becomes a call to the
//! `Host`. Every `JsValue` lives here.
//!
//! The host makes the Web API calls, and keeps what has to outlive a trap. It never calls back from inside a call.

pub mod config;
mod host;
mod intercept;
mod js;
mod status;

use js_sys::Array;
use percent_encoding::percent_decode_str;
use tabwire_protocol::link::Refused;
use wasm_bindgen::prelude::*;

use self::host::Host;
use crate::config::{Config, is_event_stream};
use crate::engine::{
    Browser, Decision, Engine, Failure, Finish, Head, Input, Millis, PostId, PostResult, Presence, Quirks, Resume,
    StreamId, UpstreamId,
};
use crate::mark::Mark;

#[wasm_bindgen]
pub struct Gateway {
    config: Config,
    host: Host,
    engine: Engine,
    quirks: Quirks,
}

#[wasm_bindgen]
impl Gateway {
    /// Throws a sentence that names the mistake if `config` is not a valid `tabwireConfig`.
    #[wasm_bindgen(constructor)]
    pub fn new(config: &JsValue, host: Host) -> Result<Gateway, String> {
        let browser = identify();
        Ok(Self { config: config::parse(config)?, host, engine: Engine::new(browser), quirks: browser.quirks() })
    }

    /// Returns whether the gateway answers the `FetchEvent`.
    pub fn fetch(&mut self, event: &JsValue) -> bool {
        let client = js::text(event, "clientId");
        let Some(join) = intercept::read(&js::get(event, "request"), client, &self.config, self.quirks) else {
            return false;
        };
        let is_event_source = join.is_event_source();
        let decision = self.engine.join(self.now(), join);
        match decision {
            Decision::Ignore => {}
            Decision::Leave => self.host.leave(event),
            Decision::Take(stream) => self.host.take(stream.0, event, is_event_source),
        }
        self.act();
        matches!(decision, Decision::Take(_))
    }

    #[wasm_bindgen(js_name = noteActivity)]
    pub fn note_activity(&mut self) {
        self.engine.note_activity(self.now());
    }

    pub fn timeout(&mut self) {
        self.handle(Input::Timeout);
    }

    #[wasm_bindgen(js_name = setEnabled)]
    pub fn set_enabled(&mut self, is_enabled: bool) {
        self.handle(Input::Enabled(is_enabled));
    }

    #[wasm_bindgen(js_name = stepAside)]
    pub fn step_aside(&mut self, reason: String) {
        self.handle(Input::StepAside(reason));
    }

    pub fn stalled(&mut self) {
        self.handle(Input::Stalled);
    }

    pub fn reset(&mut self) {
        self.handle(Input::Reset);
    }

    /// Ends every response for a waiting worker, where the browser needs that. Returns whether it does.
    pub fn drain(&mut self) -> bool {
        if self.quirks.awaits_responses {
            self.handle(Input::Drain);
        }
        self.quirks.awaits_responses
    }

    #[wasm_bindgen(js_name = earlyPage)]
    pub fn early_page(&mut self, client: &str) {
        self.handle(Input::EarlyPage(client));
    }

    pub fn page(&mut self, client: &str, is_listed: bool, is_hidden: bool) {
        let presence = match (is_listed, is_hidden) {
            (false, _) => Presence::Absent,
            (true, true) => Presence::Hidden,
            (true, false) => Presence::Visible,
        };
        self.handle(Input::Page(client, presence));
    }

    #[wasm_bindgen(js_name = wantsRequests)]
    pub fn wants_requests(&mut self) -> bool {
        self.engine.wants_requests()
    }

    pub fn sent(&mut self, text: &str) {
        let decoded: Vec<u8> = percent_decode_str(text).collect();
        self.handle(Input::Sent(&String::from_utf8_lossy(&decoded)));
    }

    pub fn loaded(&mut self, stream: u32, cursor: Option<String>, retry: Option<u32>) {
        let stored = cursor.map(|cursor| Resume { cursor: js::from_byte_string(&cursor), retry });
        self.handle(Input::Loaded(StreamId(stream), stored));
    }

    pub fn left(&mut self, stream: u32) {
        self.handle(Input::Left(StreamId(stream)));
    }

    #[wasm_bindgen(js_name = closedEarly)]
    pub fn closed_early(&mut self, url: &str) {
        if let Some(mark) = mark_id(url) {
            self.handle(Input::ClosedEarly(&mark));
        }
    }

    #[wasm_bindgen(js_name = caughtUp)]
    pub fn caught_up(&mut self, stream: u32) {
        self.handle(Input::Behind(StreamId(stream), 0));
    }

    /// Returns whether the `Response` is an event stream, whose body is then wanted.
    pub fn answered(&mut self, upstream: u32, response: &JsValue) -> bool {
        let status = js::number(response, "status") as u16;
        let headers = js::read_headers(&js::get(response, "headers"));
        let head = Head { status_text: js::text(response, "statusText"), headers };
        let is_stream = status == 200 && head.header("content-type").is_some_and(is_event_stream);
        let id = UpstreamId(upstream);
        self.handle(if is_stream { Input::Opened(id, head) } else { Input::Failed(id, Failure::Answered(status)) });
        is_stream
    }

    pub fn chunk(&mut self, upstream: u32, bytes: &[u8]) {
        self.handle(Input::Chunk(UpstreamId(upstream), bytes));
    }

    pub fn over(&mut self, upstream: u32, is_clean: bool) {
        self.handle(Input::Over(UpstreamId(upstream), if is_clean { Finish::Close } else { Finish::Error }));
    }

    pub fn failed(&mut self, upstream: u32, cause: &str) {
        let failure = match cause {
            "cors" => Failure::Forbidden,
            "cursor" => Failure::CursorForbidden,
            _ => Failure::Unreachable,
        };
        self.handle(Input::Failed(UpstreamId(upstream), failure));
    }

    /// `status` is 0 if the POST failed. `refused` is that list of the bridge's answer.
    pub fn posted(&mut self, post: u32, status: u16, refused: &Array) {
        let read = |one: JsValue| Refused {
            stream: js::number(&one, "stream"),
            status: js::number(&one, "status") as u16,
            content_type: js::text(&one, "content_type"),
            body: js::text(&one, "body"),
        };
        let result = match status {
            0 => PostResult::Failed,
            200 => PostResult::Done(refused.iter().map(read).collect()),
            _ => PostResult::Status(status),
        };
        self.handle(Input::Posted(PostId(post), result));
    }

    /// Whether a worker's network error would make an `EventSource` try again, even where CORS refused it.
    #[wasm_bindgen(js_name = retriesErrors)]
    pub fn retries_errors(&self) -> bool {
        self.quirks.retries_errors
    }

    #[wasm_bindgen(js_name = wouldServe)]
    pub fn would_serve(&self, url: &str) -> bool {
        mark_id(url).is_some_and(|mark| self.engine.would_serve(self.config.rule_for(url).mode, &mark))
    }

    #[wasm_bindgen(js_name = hasSeen)]
    pub fn has_seen(&self, url: &str) -> bool {
        mark_id(url).is_some_and(|mark| self.engine.has_seen(&mark))
    }

    /// The key under which the cursor of this URL's `EventSource` is stored, if the browser hides it.
    #[wasm_bindgen(js_name = storageKey)]
    pub fn storage_key(&self, url: &str) -> Option<String> {
        mark_id(url).filter(|_| self.quirks.hides_cursor)
    }

    pub fn status(&self) -> JsValue {
        status::describe(self.engine.status(self.now()))
    }

    fn now(&self) -> Millis {
        self.host.now() as Millis
    }

    fn handle(&mut self, input: Input) {
        self.engine.handle(self.now(), input);
        self.act();
    }

    /// Performs the engine's actions, and only then tells it which readers are behind.
    fn act(&mut self) {
        let outcomes: Vec<_> =
            self.engine.take_actions().into_iter().filter_map(|one| self.host.perform(one)).collect();
        for outcome in outcomes {
            self.handle(outcome);
        }
        if let Some(deadline) = self.engine.deadline() {
            self.host.wake_at(deadline as f64);
        }
    }
}

fn mark_id(url: &str) -> Option<String> {
    Mark::split(url).1?.id().map(String::from)
}

/// Only Chromium has `userAgentData`, which it keeps when it is told to pose as another browser.
fn identify() -> Browser {
    let user_agent = js::user_agent();
    if js::get(&js::navigator(), "userAgentData").is_object() || user_agent.contains("Chrome/") {
        Browser::Chromium
    } else if user_agent.contains("Gecko/") {
        Browser::Firefox
    } else {
        Browser::WebKit
    }
}
