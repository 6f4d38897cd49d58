//! Hands the engine's actions to the worker's JavaScript. `www/src/worker/host.js` defines and describes its methods.

use tabwire_protocol::link::{Attach, Changes};
use wasm_bindgen::prelude::*;

use super::js;
use crate::engine::{Action, Finish, Input, PAUSE_AT, StreamId};
use crate::request::Request;

#[wasm_bindgen]
extern "C" {
    pub type Host;

    #[wasm_bindgen(method)]
    pub fn now(host: &Host) -> f64;
    #[wasm_bindgen(method, js_name = wakeAt)]
    pub fn wake_at(host: &Host, time: f64);
    #[wasm_bindgen(method, js_name = lookUp)]
    fn look_up(host: &Host, client: &str);
    #[wasm_bindgen(method)]
    fn sound(host: &Host, has_one_pool: bool);
    #[wasm_bindgen(method)]
    fn warn(host: &Host, message: &str);

    #[wasm_bindgen(method)]
    fn fetch(host: &Host, upstream: u32, stream: u32, request: JsValue, cursor: &str, offer: Option<&str>);
    #[wasm_bindgen(method)]
    fn pause(host: &Host, upstream: u32, is_paused: bool);
    #[wasm_bindgen(method)]
    fn abort(host: &Host, upstream: u32);
    #[wasm_bindgen(method)]
    fn post(host: &Host, post: u32, url: &str, request: JsValue, changes: JsValue);

    #[wasm_bindgen(method)]
    fn load(host: &Host, stream: u32, mark: &str);
    #[wasm_bindgen(method)]
    fn forget(host: &Host, mark: &str);
    #[wasm_bindgen(method)]
    fn remember(host: &Host, stream: u32, mark: &str, cursor: &str, retry: Option<u32>);

    #[wasm_bindgen(method)]
    pub fn take(host: &Host, stream: u32, event: &JsValue, is_event_source: bool);
    #[wasm_bindgen(method)]
    pub fn leave(host: &Host, event: &JsValue);
    #[wasm_bindgen(method)]
    fn open(host: &Host, stream: u32, status_text: &str, headers: JsValue);
    #[wasm_bindgen(method)]
    fn write(host: &Host, stream: u32, bytes: &[u8]) -> usize;
    #[wasm_bindgen(method, js_name = awaitReader)]
    fn await_reader(host: &Host, stream: u32);

    #[wasm_bindgen(method)]
    fn close(host: &Host, stream: u32);
    #[wasm_bindgen(method)]
    fn fail(host: &Host, stream: u32);
    #[wasm_bindgen(method)]
    fn answer(host: &Host, stream: u32, status: u16, headers: JsValue, body: &str);
    #[wasm_bindgen(method)]
    fn relay(host: &Host, stream: u32);
    #[wasm_bindgen(method)]
    fn redirect(host: &Host, stream: u32, url: &str);
    #[wasm_bindgen(method)]
    fn forward(host: &Host, stream: u32);
}

impl Host {
    /// Gives the input that follows at once, if any does.
    pub fn perform(&self, action: Action) -> Option<Input<'static>> {
        match action {
            Action::Fetch { upstream, stream, request, cursor, offer_link } => {
                let offer = offer_link.then_some(tabwire_protocol::link::OFFER);
                self.fetch(upstream.0, stream.0, describe_request(&request), &js::to_byte_string(&cursor), offer);
            }
            Action::Pause(upstream, is_paused) => self.pause(upstream.0, is_paused),
            Action::Abort(upstream) => self.abort(upstream.0),
            Action::Post { post, url, request, changes } => {
                self.post(post.0, &url, describe_request(&request), describe_changes(&changes));
            }
            Action::Load(stream, mark) => self.load(stream.0, &mark),
            Action::Forget(mark) => self.forget(&mark),
            Action::Remember(stream, mark, resume) => {
                self.remember(stream.0, &mark, &js::to_byte_string(&resume.cursor), resume.retry);
            }
            Action::LookUp(clients) => clients.iter().for_each(|client| self.look_up(client)),
            Action::Sound { has_one_pool } => self.sound(has_one_pool),
            Action::Open(stream, head) => self.open(stream.0, &head.status_text, js::write_headers(&head.headers)),
            Action::Write(stream, bytes) => {
                let behind = self.write(stream.0, &bytes);
                if behind > PAUSE_AT {
                    self.await_reader(stream.0);
                    return Some(Input::Behind(stream, behind));
                }
            }
            Action::Finish(stream, finish) => self.finish(stream, finish),
            Action::Warn(message) => self.warn(&message),
        }
        None
    }

    fn finish(&self, StreamId(id): StreamId, finish: Finish) {
        match finish {
            Finish::Close => self.close(id),
            Finish::Error => self.fail(id),
            Finish::Relay => self.relay(id),
            Finish::Answer { status, headers, body } => self.answer(id, status, js::write_headers(&headers), &body),
            Finish::Redirect(url) => self.redirect(id, &url),
            Finish::Forward => self.forward(id),
        }
    }
}

fn describe_request(request: &Request) -> JsValue {
    js::object(&[
        ("url", (&request.url).into()),
        ("headers", js::write_headers(&request.headers)),
        ("credentials", (&request.credentials).into()),
        ("mode", (&request.mode).into()),
        ("redirect", (&request.redirect).into()),
        ("referrer", (&request.referrer).into()),
        ("referrerPolicy", (&request.referrer_policy).into()),
        ("likeEventSource", request.like_event_source.into()),
    ])
}

fn describe_changes(changes: &Changes) -> JsValue {
    let describe = |attach: &Attach| {
        js::object(&[
            ("stream", attach.stream.into()),
            ("query", (&attach.query).into()),
            ("last_event_id", attach.last_event_id.as_deref().into()),
        ])
    };
    js::object(&[
        ("secret", (&changes.secret).into()),
        ("attach", js::array(changes.attach.iter().map(describe))),
        ("detach", js::array(changes.detach.iter().map(|stream| JsValue::from(*stream)))),
    ])
}
