//! Creates, changes and removes the document's apps.

use serde::Deserialize;
use serde_json::Value;

use super::{Definition, Document};
use crate::{
    config::{AppConfig, Config},
    refusal::{Cause, Result},
    secret::Secret,
};

const MAX_APPS: usize = 5000;
const DEFINITION_BYTES: usize = 16 << 10;

pub fn parse(definition: &Definition) -> Result<AppConfig, String> {
    serde_path_to_error::deserialize(definition).map_err(|error| error.to_string())
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Secret,
    ApiToken,
}

impl Document {
    /// Generates the `id`, `key`, `secret` and `api_token` that are not given. Gives the id.
    pub fn create_app(&mut self, given: &Definition, config: &Config) -> Result<String> {
        if self.apps.len() >= MAX_APPS {
            return Err(Cause::BadRequest.because(format!("the admin API holds {MAX_APPS} apps at most")));
        }
        // Digits, because several of Pusher's SDKs take the id as a number.
        let mut definition = Definition::from_iter([("id".into(), rand::random_range(1..i32::MAX).to_string().into())]);
        definition.extend(["key", "secret", "api_token"].map(|key| (key.into(), generate())));
        merge(&mut definition, given);
        let app = validate(&definition, config)?;
        self.check_free(&app, None, config)?;
        definition.insert("id".into(), app.id.clone().into());
        self.apps.insert(app.id.clone(), definition);
        Ok(app.id)
    }

    /// `changes` is a JSON merge patch: `null` removes a key.
    pub fn edit_app(&mut self, id: &str, changes: &Definition, config: &Config) -> Result<()> {
        let mut definition = self.editable(id, config)?.clone();
        merge(&mut definition, changes);
        let app = validate(&definition, config)?;
        if app.id != id {
            return Err(Cause::BadRequest.because("an app's id names its stored data, so it cannot change"));
        }
        self.check_free(&app, Some(id), config)?;
        self.apps.insert(app.id, definition);
        Ok(())
    }

    /// Makes a new credential, and keeps accepting the present one.
    pub fn rotate(&mut self, id: &str, credential: Credential, config: &Config) -> Result<()> {
        let (key, previous) = match credential {
            Credential::Secret => ("secret", "previous_secret"),
            Credential::ApiToken => ("api_token", "previous_api_token"),
        };
        let definition = self.editable(id, config)?;
        // Otherwise a repeated request would drop the credential that servers still use.
        if definition.contains_key(previous) {
            return Err(Cause::Conflict.because(format!("a rotation is under way; end it by removing {previous}")));
        }
        let present = definition.get(key).cloned().unwrap_or_default();
        self.edit_app(id, &Definition::from_iter([(key.into(), generate()), (previous.into(), present)]), config)
    }

    pub fn delete_app(&mut self, id: &str, config: &Config) -> Result<()> {
        // An app that has moved to the file is deleted here, and goes on running.
        match self.apps.remove(id) {
            Some(_) => Ok(()),
            None => self.editable(id, config).map(drop),
        }
    }

    /// Each app, or why this node cannot run it.
    pub fn app_configs<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = (&'a str, Result<AppConfig>)> {
        self.apps.iter().map(|(id, definition)| (id.as_str(), validate(definition, config)))
    }

    fn editable(&self, id: &str, config: &Config) -> Result<&Definition> {
        if config.apps.iter().any(|app| app.id == id) {
            return Err(Cause::Conflict.because(format!("app {id} is in the config file; change it there, and reload")));
        }
        self.apps.get(id).ok_or_else(|| Cause::NotFound.because(format!("no app has the id {id:?}")))
    }

    fn check_free(&self, app: &AppConfig, except: Option<&str>, config: &Config) -> Result<()> {
        let others = self.apps.iter().filter(|(id, _)| Some(id.as_str()) != except);
        let stored: Vec<AppConfig> = others.filter_map(|(_, definition)| parse(definition).ok()).collect();
        let clash = config.apps.iter().chain(&stored).find_map(|other| app.clash_with(other));
        clash.map_or(Ok(()), |problem| Err(Cause::Conflict.because(problem)))
    }
}

fn validate(definition: &Definition, config: &Config) -> Result<AppConfig> {
    if crate::json::write(definition).len() > DEFINITION_BYTES {
        return Err(Cause::TooLarge.because(format!("an app's settings have {DEFINITION_BYTES} bytes at most")));
    }
    let checked = parse(definition).and_then(|app| config.check_app(&app).map(|()| app));
    checked.map_err(|problem| Cause::BadRequest.because(problem))
}

fn generate() -> Value {
    Secret::generate().expose().into()
}

fn merge(target: &mut Definition, patch: &Definition) {
    for (key, value) in patch {
        match value {
            Value::Null => {
                target.remove(key);
            }
            Value::Object(inner) => {
                let mut merged = target.get(key).and_then(Value::as_object).cloned().unwrap_or_default();
                merge(&mut merged, inner);
                target.insert(key.clone(), merged.into());
            }
            _ => {
                target.insert(key.clone(), value.clone());
            }
        }
    }
}
