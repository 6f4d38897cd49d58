//! The engine's status, as the object that `tabwire.status()` gives.

use js_sys::WebAssembly::Memory;
use wasm_bindgen::prelude::*;

use super::js;
use crate::engine::{Counters, KeyStatus, Status};

pub fn describe(status: Status) -> JsValue {
    let memory = wasm_bindgen::memory().unchecked_into::<Memory>().buffer();
    js::object(&[
        ("state", status.state.into()),
        ("reason", status.reason.into()),
        ("streams", status.streams.into()),
        ("waiting", status.waiting.into()),
        ("upstreams", status.upstreams.into()),
        ("counters", describe_counters(status.counters)),
        ("keys", js::array(status.keys.iter().map(describe_key))),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("memoryBytes", js::get(&memory, "byteLength")),
    ])
}

fn describe_counters(counters: Counters) -> JsValue {
    js::object(&[
        ("proofs", counters.proofs.into()),
        ("guesses", counters.guesses.into()),
        ("restarts", counters.restarts.into()),
        ("turns", counters.turns.into()),
        ("stalls", counters.stalls.into()),
        ("stepAsides", counters.step_asides.into()),
    ])
}

fn describe_key(key: &KeyStatus) -> JsValue {
    js::object(&[
        ("method", (&key.method).into()),
        ("url", (&key.url).into()),
        ("mode", key.mode.into()),
        ("credentials", key.credentials.into()),
        ("headers", js::array(key.headers.iter().map(JsValue::from))),
        ("tabs", key.streams.into()),
        ("waiting", Some(key.waiting).filter(|count| *count > 0).into()),
        ("upstreams", key.upstreams.into()),
        ("guesses", key.guesses.into()),
        ("ageSeconds", key.age_seconds.into()),
        ("notShared", key.not_shared.into()),
        ("advice", key.advice.into()),
    ])
}
