//! An `[[apps]]` table. The admin API takes the same keys as JSON.

use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{Config, Limits};
use crate::{json::text_or_number, secret::Secret};

/// `id`, `key` and `secret` default to empty only so that the environment can supply them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppConfig {
    #[serde(deserialize_with = "text_or_number")]
    pub id: String,
    #[serde(deserialize_with = "text_or_number")]
    pub key: String,
    pub secret: Secret,
    pub previous_secret: Option<Secret>,
    pub api_token: Option<Secret>,
    pub previous_api_token: Option<Secret>,
    pub client_events: bool,
    pub subscription_count: bool,
    pub watchlists: bool,
    pub allowed_origins: Option<Vec<AllowedOrigin>>,
    pub auth_endpoint: Option<Url>,
    pub upstream: Option<Upstream>,
    pub push: Option<tabwire_outbox::push::Config>,
    /// The keys of `[limits]` that differ for this app. [`Config::limits_of`] gives the result.
    pub limits: Map<String, Value>,
}

/// The Pusher service that a relay follows. It must know the app by the same id, key and secret.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub url: Url,
    pub api_url: Option<Url>,
    /// The `Origin` header, for a service that keeps a list of them.
    pub origin: Option<String>,
}

/// An entry of `allowed_origins`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum AllowedOrigin {
    Any,
    /// As a browser writes it in `Origin`.
    Exactly(String),
}

impl TryFrom<String> for AllowedOrigin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_origin = |url: &Url| url.has_host() && matches!(url.path(), "" | "/") && !text.contains('*');
        match Url::parse(&text).ok().filter(is_origin) {
            Some(url) => Ok(Self::Exactly(url[..url::Position::BeforePath].to_owned())),
            None if text == "*" => Ok(Self::Any),
            None => Err(format!("{text:?} is not an origin; write \"https://app.example.com\", or \"*\" alone")),
        }
    }
}

impl AppConfig {
    pub fn accepts_token(&self, offered: &str) -> bool {
        self.api_token.iter().chain(&self.previous_api_token).any(|token| token.matches(offered))
    }

    /// What its outbox needs to know.
    pub fn account(&self) -> tabwire_outbox::Account {
        let Self { id, key, secret, previous_secret, push, .. } = self.clone();
        tabwire_outbox::Account { id, key, secret, previous_secret, push }
    }

    /// Why the two cannot be on one node, if they cannot.
    pub fn clash_with(&self, other: &Self) -> Option<String> {
        // An id names a file, and some file systems ignore case.
        if self.id.eq_ignore_ascii_case(&other.id) {
            return Some(format!("two apps cannot both have the id {:?}", self.id));
        }
        (self.key == other.key).then(|| format!("two apps cannot both have the key {:?}", self.key))
    }

    /// Each of its secrets and tokens, with its key.
    pub(super) fn credentials(&self) -> impl Iterator<Item = (&'static str, &Secret)> {
        let all = [
            ("secret", Some(&self.secret)),
            ("previous_secret", self.previous_secret.as_ref()),
            ("api_token", self.api_token.as_ref()),
            ("previous_api_token", self.previous_api_token.as_ref()),
        ];
        all.into_iter().filter_map(|(key, secret)| Some((key, secret?)))
    }
}

impl Config {
    /// The node's limits, with the app's own in their place.
    pub fn limits_of(&self, app: &AppConfig) -> Result<Limits, String> {
        if let Some(key) = Limits::NODE_WIDE.iter().find(|key| app.limits.contains_key(**key)) {
            return Err(format!("limits.{key} holds for the whole node, so an app cannot set it"));
        }
        let mut merged = serde_json::to_value(self.limits).expect("limits are numbers");
        for (key, value) in &app.limits {
            merged[key] = value.clone();
        }
        let limits: Limits = serde_path_to_error::deserialize(merged).map_err(|error| format!("limits.{error}"))?;
        limits.check().map(|()| limits)
    }
}
