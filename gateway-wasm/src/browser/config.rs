//! Reads `self.tabwireConfig`. A mistake is an error that names it, since a rule that is ignored could share a stream
//! that must not be shared.

use js_sys::{Array, JSON, Object};
use wasm_bindgen::prelude::*;

use super::js::get;
use crate::config::{Config, Mode, Rule};

const PATH: &str = "a path such as \"/events/*\", or a URL, with no query";
const BOOLEAN: &str = "true or false";

pub fn parse(value: &JsValue) -> Result<Config, String> {
    if value.is_undefined() {
        return Ok(Config::default());
    }
    let settings = Settings::new("tabwireConfig".into(), value, "mode, rules, report, staticRoutes")?;
    // The worker's JavaScript acts on these two.
    settings.read("report", "a URL", JsValue::as_string)?;
    settings.read("staticRoutes", BOOLEAN, JsValue::as_bool)?;
    let mut rules = Vec::new();
    for rule in settings.read("rules", "an array", array)?.unwrap_or_default() {
        rules.push(parse_rule(format!("tabwireConfig.rules[{}]", rules.len()), &rule)?);
    }
    Ok(Config { mode: settings.mode()?.unwrap_or_default(), rules })
}

fn parse_rule(place: String, value: &JsValue) -> Result<Rule, String> {
    let settings = Settings::new(place, value, "path, mode, ignoreParams, ignoreHeaders, cursorParams, claim")?;
    let rule = Rule {
        path: settings.read("path", PATH, JsValue::as_string)?.unwrap_or_default(),
        mode: settings.mode()?,
        ignore_params: settings.strings("ignoreParams")?,
        ignore_headers: settings.strings("ignoreHeaders")?,
        cursor_params: settings.strings("cursorParams")?,
        claim: settings.read("claim", BOOLEAN, JsValue::as_bool)?.unwrap_or_default(),
    };
    if rule.has_valid_path() { Ok(rule) } else { Err(settings.mistake("path", PATH)) }
}

/// An object that has no property but the known ones.
struct Settings<'a> {
    place: String,
    value: &'a JsValue,
}

impl<'a> Settings<'a> {
    fn new(place: String, value: &'a JsValue, names: &str) -> Result<Self, String> {
        if !value.is_object() || value.is_array() {
            return Err(format!("{place} must be an object"));
        }
        let mut keys = Object::keys(value.unchecked_ref::<Object>()).into_iter().filter_map(|key| key.as_string());
        match keys.find(|key| !names.split(", ").any(|name| name == key)) {
            Some(key) => Err(format!("{place}.{key} is not a setting (the settings are {names})")),
            None => Ok(Self { place, value }),
        }
    }

    /// `convert` gives nothing for a value that is not of this `kind`.
    fn read<T>(&self, name: &str, kind: &str, convert: fn(&JsValue) -> Option<T>) -> Result<Option<T>, String> {
        let value = get(self.value, name);
        if value.is_null_or_undefined() {
            return Ok(None);
        }
        convert(&value).map(Some).ok_or_else(|| self.mistake(name, kind))
    }

    fn mode(&self) -> Result<Option<Mode>, String> {
        let convert = |value: &JsValue| Mode::ALL.into_iter().find(|mode| *value == mode.name());
        self.read("mode", "\"auto\", \"share\", \"live\" or \"direct\"", convert)
    }

    fn strings(&self, name: &str) -> Result<Vec<String>, String> {
        let convert = |value: &JsValue| array(value)?.into_iter().map(|item| item.as_string()).collect();
        Ok(self.read(name, "an array of strings", convert)?.unwrap_or_default())
    }

    fn mistake(&self, name: &str, kind: &str) -> String {
        let found = JSON::stringify(&get(self.value, name)).ok().and_then(|json| json.as_string());
        format!("{}.{name} must be {kind}, not {}", self.place, found.as_deref().unwrap_or("undefined"))
    }
}

fn array(value: &JsValue) -> Option<Array> {
    value.dyn_ref().cloned()
}
