//! The JavaScript side of the shell. `www/src/worker/host.js` defines and describes it.

use wasm_bindgen::prelude::*;
use web_sys::{AbortSignal, FetchEvent, Request, Response};

#[wasm_bindgen]
extern "C" {
    pub type Host;

    #[wasm_bindgen(method, getter, js_name = isAbandoned)]
    pub fn is_abandoned(host: &Host) -> bool;
    #[wasm_bindgen(method, js_name = madeWay)]
    pub fn made_way(host: &Host);

    #[wasm_bindgen(method, js_name = beginFetch)]
    pub fn begin_fetch(host: &Host, upstream: u32) -> AbortSignal;
    #[wasm_bindgen(method, js_name = abortFetch)]
    pub fn abort_fetch(host: &Host, upstream: u32);
    #[wasm_bindgen(method, js_name = endFetch)]
    pub fn end_fetch(host: &Host, upstream: u32);

    #[wasm_bindgen(method)]
    pub fn load(host: &Host, stream: u32, mark: &str);
    #[wasm_bindgen(method)]
    pub fn forget(host: &Host, mark: &str);
    #[wasm_bindgen(method)]
    pub fn track(host: &Host, stream: u32, mark: &str);
    #[wasm_bindgen(method)]
    pub fn progress(host: &Host, stream: u32, cursor: &str, retry: Option<u32>);

    #[wasm_bindgen(method)]
    pub fn take(host: &Host, stream: u32, event: &FetchEvent, like_event_source: bool);
    #[wasm_bindgen(method)]
    pub fn request(host: &Host, stream: u32) -> Option<Request>;
    #[wasm_bindgen(method)]
    pub fn open(host: &Host, stream: u32, status_text: &str, headers: JsValue);
    #[wasm_bindgen(method)]
    pub fn write(host: &Host, stream: u32, bytes: &[u8]) -> usize;
    #[wasm_bindgen(method, js_name = awaitReader)]
    pub fn await_reader(host: &Host, stream: u32);

    #[wasm_bindgen(method)]
    pub fn close(host: &Host, stream: u32);
    #[wasm_bindgen(method)]
    pub fn fail(host: &Host, stream: u32);
    #[wasm_bindgen(method)]
    pub fn answer(host: &Host, stream: u32, status: u16, headers: JsValue, body: &str);
    #[wasm_bindgen(method)]
    pub fn relay(host: &Host, stream: u32, response: &Response);
    #[wasm_bindgen(method)]
    pub fn redirect(host: &Host, stream: u32, url: &str);
    #[wasm_bindgen(method)]
    pub fn forward(host: &Host, stream: u32);
}
