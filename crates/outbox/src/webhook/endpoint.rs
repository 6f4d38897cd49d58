//! A receiver, and what it asked for.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use tabwire_common::{clock::Time, secret::Secret};
use url::Url;

use super::{event, filter, headers::Headers, signature};

/// Each adds a signature to every request.
pub const MAX_PREVIOUS_SECRETS: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub id: String,
    /// Counts saves from 1, so that two edits at once cannot undo each other.
    pub revision: u32,
    pub url: Url,
    pub format: Format,
    pub events: Vec<String>,
    pub channels: Vec<String>,
    pub description: String,
    #[serde(default, skip_serializing_if = "Headers::is_empty")]
    pub headers: Headers,
    #[serde(serialize_with = "signature::expose")]
    pub secret: Secret,
    /// Newest first.
    #[serde(alias = "previous_secret", deserialize_with = "one_or_many")]
    pub previous_secrets: Vec<PreviousSecret>,
    pub created_at: Time,
    #[serde(default)]
    pub filters_edited_at: Option<Time>,
    pub enabled_at: Time,
    pub disabled: Option<Disabled>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Pusher,
    Envelope,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousSecret {
    #[serde(serialize_with = "signature::expose")]
    pub secret: Secret,
    pub expires_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disabled {
    pub reason: Reason,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Manual,
    /// The receiver answered 410.
    Gone,
    Failing,
}

impl Endpoint {
    /// An endpoint for the channel events of every channel.
    pub fn new(url: Url, format: Format, now: Time) -> Self {
        Self {
            id: format!("ep_{}", hex::encode(rand::random::<[u8; 10]>())),
            revision: 1,
            url,
            format,
            events: event::CHANNEL_EVENTS.map(String::from).into(),
            channels: Vec::new(),
            description: String::new(),
            headers: Headers::default(),
            secret: signature::generate_secret(),
            previous_secrets: Vec::new(),
            created_at: now,
            filters_edited_at: None,
            enabled_at: now,
            disabled: None,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.disabled.is_none()
    }

    /// Since when it has wanted the events that it wants now.
    pub fn filtered_since(&self) -> Time {
        self.filters_edited_at.unwrap_or(self.created_at)
    }

    /// Whether the event passes its filters. One about a user must be asked for by name, and one about an endpoint
    /// always passes.
    pub fn wants(&self, name: &str, channel: Option<&str>) -> bool {
        match channel {
            Some(channel) => {
                filter::matches(&self.events, name)
                    && (self.channels.is_empty() || filter::matches(&self.channels, channel))
            }
            None if event::USER_EVENTS.contains(&name) => self.events.iter().any(|chosen| chosen == name),
            None => true,
        }
    }

    /// A published event under one of the bridge's own names goes to no endpoint, so that it cannot pose as one.
    pub fn wants_published(&self, channel: &str, name: &str) -> bool {
        self.wants(name, Some(channel)) && !event::is_built_in(name)
    }

    /// Whether the event matters here. An arrival that is not sent may still cancel a departure, and vice versa.
    pub fn follows(&self, name: &str, channel: Option<&str>) -> bool {
        self.wants(name, channel) || event::counterpart(name).is_some_and(|name| self.wants(name, channel))
    }

    pub fn enable(&mut self, now: Time) {
        if self.disabled.take().is_some() {
            self.enabled_at = now;
        }
    }

    pub fn disable(&mut self, reason: Reason, now: Time) {
        self.disabled.get_or_insert(Disabled { reason, at: now });
    }

    /// No old secret signs for longer than `overlap`, and none ends sooner than it must for that. False, and nothing
    /// changes, if too many would sign.
    pub fn rotate_secret(&mut self, overlap: Duration, now: Time) -> bool {
        let end = now + overlap;
        let latest = PreviousSecret { secret: self.secret.clone(), expires_at: end };
        let shortened = |old: &PreviousSecret| PreviousSecret { expires_at: old.expires_at.min(end), ..old.clone() };
        let previous = [latest].into_iter().chain(self.previous_secrets.iter().map(shortened));
        let previous: Vec<_> = previous.filter(|old| now < old.expires_at).collect();
        if previous.len() > MAX_PREVIOUS_SECRETS {
            return false;
        }
        self.secret = signature::generate_secret();
        self.previous_secrets = previous;
        true
    }

    /// The secrets from before a rotation that still sign.
    pub fn overlapping_secrets(&self, now: Time) -> impl Iterator<Item = &PreviousSecret> {
        self.previous_secrets.iter().filter(move |old| now < old.expires_at)
    }
}

/// An endpoint that was last saved in an earlier format has one previous secret, or null.
fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PreviousSecret>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Many(Vec<PreviousSecret>),
        One(Option<PreviousSecret>),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Many(secrets) => secrets,
        Stored::One(secret) => Vec::from_iter(secret),
    })
}
