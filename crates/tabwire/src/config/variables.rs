//! Finds the key that each `TABWIRE_*` variable names.

use serde::Deserialize;
use serde_aux::serde_introspection::serde_introspect;

use super::{Config, secret_files};

const PREFIX: &str = "TABWIRE_";
/// Variables of the command line, and of an upgrade.
const NOT_KEYS: [&str; 5] = ["config", "url", "token", "predecessor", "predecessor_url"];
/// How alike, from 0 to 1, an unknown name and a key must be for the name to count as a misspelling.
const MISSPELT: f64 = 0.8;

#[derive(Default)]
pub struct Variables {
    pub settings: Vec<Setting>,
    pub ignored: Vec<String>,
}

pub struct Setting {
    variable: String,
    /// Such as `history.events` or `apps[0].secret`.
    pub path: String,
    pub value: config::Value,
}

impl Variables {
    pub fn read(variables: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let mut found = Self::default();
        for (variable, text) in variables {
            let Some(name) = variable.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
            if NOT_KEYS.contains(&name.as_str()) || is_service_link(&name) {
                continue;
            }
            let file_key = name.strip_suffix(secret_files::SUFFIX);
            let name = file_key.unwrap_or(&name);
            refuse_misspelling(&variable, name)?;
            let Some(path) = path_of(name) else {
                refuse_misspelling(&variable, name.split_once('_').map_or(name, |(table, _)| table))?;
                found.ignored.push(variable);
                continue;
            };
            let value = match file_key {
                Some(_) => secret_files::read(&text).map_err(|problem| format!("{variable}: {problem}"))?.into(),
                None => value_of(name, text),
            };
            found.settings.push(Setting { variable, path, value });
        }
        Ok(found)
    }

    /// The variable that set `path`, or something in or around it.
    pub fn blame<'a>(&'a self, path: &'a str) -> &'a str {
        let exact = self.settings.iter().rfind(|setting| setting.path == path);
        let related = |setting: &&Setting| path.starts_with(&setting.path) || setting.path.starts_with(path);
        exact.or(self.settings.iter().rfind(related)).map_or(path, |setting| &setting.variable)
    }
}

/// Whether a key's value is text even when it looks like a number or a list.
pub fn is_always_text(key: &str) -> bool {
    ["id", "key", "secret", "token", "dir", "cert"].iter().any(|ending| key.ends_with(ending))
}

fn keys() -> &'static [&'static str] {
    serde_introspect::<Config>()
}

fn path_of(name: &str) -> Option<String> {
    match name.split_once('_') {
        _ if keys().contains(&name) => Some(name.into()),
        Some(("app", key)) => Some(format!("apps[0].{key}")),
        Some((table, key)) if keys().contains(&table) && table != "apps" => Some(format!("{table}.{key}")),
        _ => None,
    }
}

fn value_of(name: &str, text: String) -> config::Value {
    let toml = text.parse::<toml::Value>().ok().filter(|_| !is_always_text(name));
    toml.and_then(|value| config::Value::deserialize(value).ok()).unwrap_or(text.into())
}

fn refuse_misspelling(variable: &str, name: &str) -> Result<(), String> {
    let is_like = |key: &&&str| strsim::normalized_damerau_levenshtein(name, key) >= MISSPELT;
    match keys().iter().find(is_like) {
        Some(key) if !keys().contains(&name) => {
            Err(format!("{variable} names no key; the nearest is {PREFIX}{}", key.to_uppercase()))
        }
        _ => Ok(()),
    }
}

/// Kubernetes sets these for every Service whose name starts with `tabwire`.
fn is_service_link(name: &str) -> bool {
    name.split('_').any(|word| word == "port" || word == "service")
}
