//! Small conveniences over `js-sys`.

use js_sys::{Function, Object, Promise, Reflect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;
use web_sys::ServiceWorkerGlobalScope;

pub fn scope() -> ServiceWorkerGlobalScope {
    js_sys::global().unchecked_into()
}

pub fn warn(message: &str) {
    web_sys::console::warn_1(&format!("Tabwire: {message}").into());
}

pub fn to_js(value: &impl Serialize) -> JsValue {
    serde_wasm_bindgen::to_value(value).unwrap_throw()
}

pub fn from_js<T: DeserializeOwned>(value: JsValue) -> Result<T, JsValue> {
    Ok(serde_wasm_bindgen::from_value(value)?)
}

/// A property, or `undefined` if `value` has none or is no object.
pub fn get(value: &JsValue, name: &str) -> JsValue {
    if value.is_object() { Reflect::get(value, &name.into()).unwrap_or_default() } else { JsValue::UNDEFINED }
}

/// A property that is a string, or else the empty string.
pub fn text(value: &JsValue, name: &str) -> String {
    get(value, name).as_string().unwrap_or_default()
}

/// An object literal, as whichever dictionary type is wanted.
pub fn object<T: JsCast>(properties: &[(&str, JsValue)]) -> T {
    let object = Object::new();
    for (name, value) in properties.iter().filter(|(_, value)| !value.is_undefined()) {
        Reflect::set(&object, &(*name).into(), value).expect("a new object takes any property");
    }
    object.unchecked_into()
}

/// A promise, and the functions that resolve and reject it.
pub fn deferred() -> (Promise, Function, Function) {
    let mut functions = None;
    let promise = Promise::new(&mut |resolve, reject| functions = Some((resolve, reject)));
    let (resolve, reject) = functions.expect("a promise runs its executor at once");
    (promise, resolve, reject)
}

pub fn set_timeout(callback: &Function, milliseconds: u32) -> i32 {
    let timer = scope().set_timeout_with_callback_and_timeout_and_arguments_0(callback, milliseconds.cast_signed());
    timer.expect("setTimeout takes any function")
}

/// A header's value is a string with one character for each byte.
pub fn to_byte_string(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub fn from_byte_string(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}
