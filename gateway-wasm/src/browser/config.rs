//! Reads `self.tabwireConfig`. A mistake is an error that names it, since a rule that is ignored could share a stream
//! that must not be shared.

use js_sys::{Array, JSON, Object};
use wasm_bindgen::prelude::*;

use super::js::{self, get};
use crate::config::{Config, Rule};

/// The name of each setting, and what it must be.
type Settings = [(&'static str, &'static str)];

const MODE: &str = "\"auto\", \"share\", \"live\" or \"direct\"";
const PATH: &str = "a path such as \"/events/*\", or a URL, with no query";
const STRINGS: &str = "an array of strings";
const BOOLEAN: &str = "true or false";

const CONFIG: &Settings = &[("mode", MODE), ("rules", "an array"), ("report", "a URL"), ("staticRoutes", BOOLEAN)];
const RULE: &Settings = &[
    ("path", PATH),
    ("mode", MODE),
    ("ignoreParams", STRINGS),
    ("ignoreHeaders", STRINGS),
    ("cursorParams", STRINGS),
    ("claim", BOOLEAN),
];

pub fn parse(value: &JsValue) -> Result<Config, JsValue> {
    if value.is_undefined() {
        return Ok(Config::default());
    }
    for (index, rule) in get(value, "rules").dyn_into::<Array>().unwrap_or_default().iter().enumerate() {
        let place = format!("tabwireConfig.rules[{index}]");
        check(&place, &rule, RULE, |part| js::from_js::<Rule>(part).is_ok())?;
        if !js::from_js::<Rule>(rule.clone())?.has_valid_path() {
            return Err(mistake(&place, &rule, "path", PATH).into());
        }
    }
    check("tabwireConfig", value, CONFIG, |part| js::from_js::<Config>(part).is_ok())?;
    js::from_js(value.clone())
}

/// Serde neither sees an object's unknown fields nor says where an error lies, so it is given one field at a time.
fn check(place: &str, value: &JsValue, settings: &Settings, is_valid: fn(JsValue) -> bool) -> Result<(), String> {
    if !value.is_object() || value.is_array() {
        return Err(format!("{place} must be an object"));
    }
    for name in Object::keys(value.unchecked_ref::<Object>()).iter().filter_map(|name| name.as_string()) {
        let Some((_, kind)) = settings.iter().find(|(known, _)| *known == name) else {
            let names: Vec<_> = settings.iter().map(|(known, _)| *known).collect();
            return Err(format!("{place}.{name} is not a setting (the settings are {})", names.join(", ")));
        };
        if !is_valid(js::object(&[(&name, get(value, &name))])) {
            return Err(mistake(place, value, &name, kind));
        }
    }
    Ok(())
}

fn mistake(place: &str, value: &JsValue, name: &str, kind: &str) -> String {
    let found = JSON::stringify(&get(value, name)).ok().and_then(|json| json.as_string());
    format!("{place}.{name} must be {kind}, not {}", found.as_deref().unwrap_or("undefined"))
}
