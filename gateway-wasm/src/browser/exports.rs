//! What the worker's script can call.

use std::rc::Rc;

use js_sys::Object;
use js_sys::WebAssembly::Memory;
use wasm_bindgen::prelude::*;
use web_sys::FetchEvent;

use super::host::Host;
use super::{Shell, config, js};
use crate::engine::{Browser, Decision, Input, Resume, StreamId};
use crate::mark::Mark;

#[wasm_bindgen]
pub struct Gateway(Rc<Shell>);

#[wasm_bindgen]
impl Gateway {
    /// Throws a sentence that names the mistake if `config` is not a valid `tabwireConfig`.
    #[wasm_bindgen(constructor)]
    pub fn new(config: &JsValue, host: Host) -> Result<Gateway, JsValue> {
        Ok(Self(Shell::new(config::parse(config)?, host)?))
    }

    /// Returns whether the gateway answers the request.
    pub fn fetch(&self, event: &FetchEvent) -> Result<bool, JsValue> {
        let shell = &self.0;
        let Some(join) = shell.read_request(&event.request(), event.client_id().unwrap_or_default())? else {
            return Ok(false);
        };
        let (now, like_event_source) = (shell.now(), join.request.like_event_source);
        let decision = shell.engine.borrow_mut().join(now, join);
        match decision {
            Decision::Ignore => {}
            // A host worker that fetched the stream for itself would lose its `Last-Event-ID`.
            Decision::Leave => event.stop_immediate_propagation(),
            Decision::Take(stream) => shell.host.take(stream.0, event, like_event_source),
        }
        shell.act();
        Ok(matches!(decision, Decision::Take(_)))
    }

    #[wasm_bindgen(js_name = noteActivity)]
    pub fn note_activity(&self) {
        let now = self.0.now();
        self.0.engine.borrow_mut().handle(now, Input::Activity);
    }

    #[wasm_bindgen(js_name = setEnabled)]
    pub fn set_enabled(&self, is_enabled: bool) {
        self.0.handle(Input::Enabled(is_enabled));
    }

    #[wasm_bindgen(js_name = stepAside)]
    pub fn step_aside(&self, reason: String) {
        self.0.handle(Input::StepAside(reason));
    }

    pub fn reset(&self) {
        self.0.handle(Input::Reset);
    }

    pub fn loaded(&self, stream: u32, cursor: Option<String>, retry: Option<u32>) {
        let stored = cursor.map(|cursor| Resume { cursor: js::from_byte_string(&cursor), retry });
        self.0.handle(Input::Loaded(StreamId(stream), stored));
    }

    pub fn left(&self, stream: u32) {
        self.0.handle(Input::Left(StreamId(stream)));
    }

    #[wasm_bindgen(js_name = closedEarly)]
    pub fn closed_early(&self, url: &str) {
        if let Some(mark) = mark_id(url) {
            self.0.handle(Input::ClosedEarly(&mark));
        }
    }

    #[wasm_bindgen(js_name = caughtUp)]
    pub fn caught_up(&self, stream: u32) {
        self.0.handle(Input::Behind(StreamId(stream), 0));
    }

    #[wasm_bindgen(js_name = wouldServe)]
    pub fn would_serve(&self, url: &str) -> bool {
        let mode = self.0.config.rule_for(url).mode;
        mark_id(url).is_some_and(|mark| self.0.engine.borrow().would_serve(mode, &mark))
    }

    #[wasm_bindgen(js_name = hasSeen)]
    pub fn has_seen(&self, url: &str) -> bool {
        mark_id(url).is_some_and(|mark| self.0.engine.borrow().has_seen(&mark))
    }

    /// The key under which the cursor of this URL's `EventSource` is stored, if the browser hides it.
    #[wasm_bindgen(js_name = storageKey)]
    pub fn storage_key(&self, url: &str) -> Option<String> {
        mark_id(url).filter(|_| self.0.browser == Browser::Chromium)
    }

    pub fn status(&self) -> Object {
        let now = self.0.now();
        let status = self.0.engine.borrow().status(now);
        let memory = wasm_bindgen::memory().unchecked_into::<Memory>().buffer();
        let worker = js::object(&[
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("memoryBytes", js::get(&memory, "byteLength")),
        ]);
        Object::assign(js::to_js(&status).unchecked_ref(), &worker)
    }
}

fn mark_id(url: &str) -> Option<String> {
    Mark::split(url).1?.id().map(String::from)
}
