//! A receiver, and what it asked for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tabwire_common::clock::Time;
use url::Url;

use crate::{event, filter, headers::Headers, secret::Secret};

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
    pub secret: Secret,
    pub previous_secret: Option<PreviousSecret>,
    pub created_at: Time,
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
            secret: Secret::generate(),
            previous_secret: None,
            created_at: now,
            enabled_at: now,
            disabled: None,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.disabled.is_none()
    }

    /// Whether the event is sent here. One about a user must be asked for by name, and one about an endpoint passes
    /// every filter.
    pub fn wants(&self, name: &str, channel: Option<&str>) -> bool {
        let is_chosen = match channel {
            Some(channel) => {
                filter::matches(&self.events, name)
                    && (self.channels.is_empty() || filter::matches(&self.channels, channel))
            }
            None if event::USER_EVENTS.contains(&name) => self.events.iter().any(|chosen| chosen == name),
            None => true,
        };
        self.is_enabled() && is_chosen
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

    pub fn rotate_secret(&mut self, overlap: Duration, now: Time) {
        let secret = std::mem::replace(&mut self.secret, Secret::generate());
        self.previous_secret = (!overlap.is_zero()).then(|| PreviousSecret { secret, expires_at: now + overlap });
    }

    /// The secret before the last rotation, for as long as it still signs.
    pub fn overlapping_secret(&self, now: Time) -> Option<&PreviousSecret> {
        self.previous_secret.as_ref().filter(|previous| now < previous.expires_at)
    }
}
