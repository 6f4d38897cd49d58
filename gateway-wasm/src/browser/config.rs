//! Reads `self.tabwireConfig`. A mistake is an error that names it, since a rule that is ignored could share a stream
//! that must not be shared.

use js_sys::{Array, Object};
use wasm_bindgen::prelude::*;

use super::js::{get, strings};
use crate::config::{Config, Mode, Rule};

pub fn parse(value: &JsValue) -> Result<Config, String> {
    if value.is_undefined() {
        return Ok(Config::default());
    }
    let config = Fields::new("tabwireConfig".into(), value, &["mode", "rules"])?;
    let rules = config.optional("rules", "an array", |rules| rules.dyn_ref::<Array>().cloned())?.unwrap_or_default();
    let rules = rules.iter().enumerate().map(|(index, rule)| parse_rule(index, &rule)).collect::<Result<_, _>>()?;
    Ok(Config { mode: config.mode()?.unwrap_or_default(), rules })
}

fn parse_rule(index: usize, value: &JsValue) -> Result<Rule, String> {
    let rule = Fields::new(format!("tabwireConfig.rules[{index}]"), value, &["path", "mode", "ignoreParams", "claim"])?;
    let is_pattern = |path: &String| {
        ["/", "*", "http://", "https://"].iter().any(|start| path.starts_with(start)) && !path.contains('?')
    };
    let path = get(value, "path").as_string().filter(is_pattern);
    Ok(Rule {
        path: path.ok_or_else(|| rule.expected("path", "a path such as \"/events/*\", or a URL, with no query"))?,
        mode: rule.mode()?,
        ignore_params: rule.optional("ignoreParams", "an array of strings", strings)?.unwrap_or_default(),
        claim: rule.optional("claim", "true or false", JsValue::as_bool)?.unwrap_or_default(),
    })
}

struct Fields<'a> {
    place: String,
    value: &'a JsValue,
}

impl<'a> Fields<'a> {
    fn new(place: String, value: &'a JsValue, known: &[&str]) -> Result<Self, String> {
        if !value.is_object() || value.is_array() {
            return Err(format!("{place} must be an object"));
        }
        let names = strings(&Object::keys(value.unchecked_ref::<Object>())).unwrap_or_default();
        match names.iter().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(format!("{place}.{name} is not a setting (the settings are {})", known.join(", "))),
            None => Ok(Self { place, value }),
        }
    }

    fn optional<T>(&self, name: &str, kind: &str, read: fn(&JsValue) -> Option<T>) -> Result<Option<T>, String> {
        let value = get(self.value, name);
        if value.is_undefined() { Ok(None) } else { read(&value).map(Some).ok_or_else(|| self.expected(name, kind)) }
    }

    fn mode(&self) -> Result<Option<Mode>, String> {
        self.optional("mode", "\"share\", \"live\" or \"direct\"", |mode| Mode::parse(&mode.as_string()?))
    }

    fn expected(&self, name: &str, kind: &str) -> String {
        let found = js_sys::JSON::stringify(&get(self.value, name)).ok().and_then(|json| json.as_string());
        format!("{}.{name} must be {kind}, not {}", self.place, found.as_deref().unwrap_or("undefined"))
    }
}
