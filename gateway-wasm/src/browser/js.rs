//! Small conveniences over `js-sys`.

use js_sys::{Array, Object, Reflect};
use wasm_bindgen::prelude::*;

use crate::request::Headers;

/// A property, or `undefined` if `value` has none or is no object.
pub fn get(value: &JsValue, name: &str) -> JsValue {
    if value.is_object() { Reflect::get(value, &name.into()).unwrap_or_default() } else { JsValue::UNDEFINED }
}

/// A property that is a string, or else the empty string.
pub fn text(value: &JsValue, name: &str) -> String {
    get(value, name).as_string().unwrap_or_default()
}

/// A property that is a count, or else 0.
pub fn number(value: &JsValue, name: &str) -> u32 {
    get(value, name).as_f64().unwrap_or_default() as u32
}

/// An object literal, less the properties that are `undefined`.
pub fn object(properties: &[(&str, JsValue)]) -> JsValue {
    let object = Object::new();
    for (name, value) in properties.iter().filter(|(_, value)| !value.is_undefined()) {
        Reflect::set(&object, &(*name).into(), value).unwrap_throw();
    }
    object.into()
}

pub fn array(items: impl IntoIterator<Item = JsValue>) -> JsValue {
    items.into_iter().collect::<Array>().into()
}

/// From a `Headers` object.
pub fn read_headers(headers: &JsValue) -> Headers {
    Array::from(headers).iter().map(|pair| (text(&pair, "0"), text(&pair, "1"))).collect()
}

/// As the constructor of `Headers` takes them.
pub fn write_headers(headers: &Headers) -> JsValue {
    array(headers.iter().map(|(name, value)| array([name.into(), value.into()])))
}

pub fn user_agent() -> String {
    text(&navigator(), "userAgent")
}

pub fn navigator() -> JsValue {
    get(&js_sys::global(), "navigator")
}

/// A header's value is a string with one character for each byte.
pub fn to_byte_string(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub fn from_byte_string(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}
