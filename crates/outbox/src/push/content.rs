//! The `web` part of a Beams publish, and the text that a browser gets for it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tabwire_common::{
    clock::Time,
    json,
    refusal::{Cause, Result},
};
use url::Url;

use super::encryption::MAX_PLAINTEXT_BYTES;
use crate::error::invalid;

/// Four weeks, which is also the default.
const MAX_TTL_SECONDS: u64 = 28 * 24 * 60 * 60;
/// A TTL of zero means "now or never". This is how long "now" lasts in the queue.
const INSTANT: Duration = Duration::from_secs(10);
/// What Firefox on Android surely takes. Mozilla passes its messages on through Google's service, in base64.
const SHORT_BYTES: usize = 2700;
/// Beams' service worker shows a message only if its data has this key.
const BEAMS_KEY: &str = "pusher";

#[derive(Default, Deserialize)]
pub struct Web {
    pub notification: Option<Notification>,
    /// Values stay as they were written, so that numbers keep every digit.
    pub data: Option<BTreeMap<String, Box<RawValue>>>,
    pub time_to_live: Option<u64>,
    pub urgency: Option<Urgency>,
}

#[derive(Serialize, Deserialize)]
pub struct Notification {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    icon: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deep_link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hide_notification_if_site_has_focus: Option<bool>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Urgency {
    VeryLow,
    Low,
    Normal,
    High,
}

impl Urgency {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::VeryLow => "very-low",
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

/// What the browser gets.
#[derive(Serialize, Deserialize)]
struct Payload {
    /// The publish's id. It tells the gateway that the message is its own, and not one of a host worker's.
    tabwire: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    notification: Option<Notification>,
    data: BTreeMap<String, Box<RawValue>>,
}

/// A message that has been checked. Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    pub publish_id: String,
    pub(super) payload: String,
    pub(super) published_at: Time,
    pub(super) urgency: Option<Urgency>,
    ttl_seconds: u64,
}

impl Content {
    pub fn new(web: Web, now: Time) -> Result<Self> {
        let ttl_seconds = web.time_to_live.unwrap_or(MAX_TTL_SECONDS);
        if ttl_seconds > MAX_TTL_SECONDS {
            return Err(invalid(format!("web.time_to_live must be from 0 to {MAX_TTL_SECONDS}, not {ttl_seconds}")));
        }
        match &web.notification {
            Some(notification) => notification.check()?,
            None if web.data.is_none() => return Err(invalid("web must have a notification, or data")),
            None => {}
        }
        let publish_id = Self::new_publish_id();
        let mut data = web.data.unwrap_or_default();
        // With no instance id in it, Beams' worker has nowhere to report to.
        let metadata = serde_json::value::to_raw_value(&json!({ "publishId": publish_id })).expect("a value is JSON");
        if data.insert(BEAMS_KEY.into(), metadata).is_some() {
            return Err(invalid(format!("web.data cannot have the key {BEAMS_KEY:?}, which is reserved")));
        }
        let payload = json::write(&Payload { tabwire: publish_id.clone(), notification: web.notification, data });
        if payload.len() > MAX_PLAINTEXT_BYTES {
            let size = payload.len();
            let problem = format!("the message comes to {size} bytes, and Web Push carries {MAX_PLAINTEXT_BYTES}");
            return Err(Cause::TooLarge.because(problem));
        }
        Ok(Self { publish_id, payload, published_at: now, urgency: web.urgency, ttl_seconds })
    }

    pub fn new_publish_id() -> String {
        format!("pubid-{}", hex::encode(rand::random::<[u8; 12]>()))
    }

    /// The notification for a device that refuses its size: with its body cut short, and if that is not enough,
    /// without its data. `None` if it cannot be made to fit, or fits already.
    pub(super) fn shortened(&self) -> Option<Self> {
        [true, false].into_iter().filter(|_| self.payload.len() > SHORT_BYTES).find_map(|keeps_data| {
            let mut payload: Payload = serde_json::from_str(&self.payload).ok()?;
            payload.data.retain(|key, _| keeps_data || key == BEAMS_KEY);
            let excess = json::write(&payload).len().saturating_sub(SHORT_BYTES);
            let notification = payload.notification.as_mut()?;
            if excess > 0 {
                let body = notification.body.as_mut()?;
                body.truncate(body.floor_char_boundary(body.len().checked_sub(excess + '…'.len_utf8())?));
                body.push('…');
            }
            Some(Self { payload: json::write(&payload), ..self.clone() })
        })
    }

    /// The whole seconds that a push service may still keep the message for. `None` once it has expired.
    pub(super) fn ttl_at(&self, time: Time) -> Option<u64> {
        let age = time.since(self.published_at);
        let lifetime = if self.ttl_seconds == 0 { INSTANT } else { Duration::from_secs(self.ttl_seconds) };
        (age < lifetime).then(|| self.ttl_seconds.saturating_sub(age.as_secs()))
    }
}

impl Notification {
    fn check(&self) -> Result<()> {
        let is_web_url = |text: &String| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        for (field, link) in [("icon", &self.icon), ("deep_link", &self.deep_link)] {
            if !link.as_ref().is_none_or(is_web_url) {
                return Err(invalid(format!("web.notification.{field} must be a whole http or https URL")));
            }
        }
        Ok(())
    }
}
