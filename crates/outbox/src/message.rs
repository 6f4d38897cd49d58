//! The body and headers of one attempt. They are made afresh each time, because receivers refuse old timestamps.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};
use tabwire_common::{clock::Time, json};

use crate::{
    account::Account,
    endpoint::{Endpoint, Format},
    event::Event,
    outbox::Delivery,
    secret::hmac_sha256,
};

/// It has no `Debug`, because headers can be credentials.
#[derive(Clone, Default)]
pub struct Message {
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(delivery: &Delivery, endpoint: &Endpoint, account: &Account, now: Time) -> Self {
        // Pusher's Node SDK refuses a content type with a charset.
        let mut headers = vec![("content-type", "application/json".to_owned())];
        let body = match endpoint.format {
            Format::Pusher => {
                let body = batch(&delivery.events, now);
                headers.push(("x-pusher-key", account.key.clone()));
                headers
                    .push(("x-pusher-signature", hex::encode(hmac_sha256(account.secret.expose().as_bytes(), &body))));
                body
            }
            Format::Envelope => {
                headers.push(("webhook-type", header_text(&delivery.first().name)));
                envelope(&delivery.id, delivery.first())
            }
        };

        let timestamp = now.0 / 1000;
        let previous = endpoint.overlapping_secret(now).map(|previous| &previous.secret);
        let secrets = [&endpoint.secret].into_iter().chain(previous);
        let signatures: Vec<_> = secrets.map(|secret| secret.sign(&delivery.id, timestamp, &body)).collect();
        headers.push(("webhook-id", delivery.id.clone()));
        headers.push(("webhook-timestamp", timestamp.to_string()));
        headers.push(("webhook-signature", signatures.join(" ")));
        let mut message = Self::with_headers(headers, body.into());
        message.headers.extend(endpoint.headers.pairs());
        message
    }

    pub fn with_headers(headers: Vec<(&str, String)>, body: Vec<u8>) -> Self {
        Self { headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), body }
    }
}

fn batch(events: &[Event], now: Time) -> String {
    #[derive(Serialize)]
    struct Batch<'a> {
        time_ms: i64,
        events: Vec<Item<'a>>,
        /// Beside the events and not in them, so that each stays exactly as Pusher sends it.
        sequences: Vec<u64>,
    }
    #[derive(Serialize)]
    struct Item<'a> {
        name: &'a str,
        /// Never absent: Pusher's PHP SDK reads it on every event.
        channel: &'a str,
        #[serde(flatten)]
        fields: Option<&'a Map<String, Value>>,
    }

    let items = events.iter().map(|event| Item {
        name: &event.name,
        channel: event.channel.as_deref().unwrap_or_default(),
        fields: event.data.as_object(),
    });
    let sequences = events.iter().map(|event| event.sequence).collect();
    json::write(&Batch { time_ms: now.0, events: items.collect(), sequences })
}

fn envelope(id: &str, event: &Event) -> String {
    #[derive(Serialize)]
    struct Envelope<'a> {
        id: &'a str,
        r#type: &'a str,
        created_at: String,
        channel: Option<&'a str>,
        data: Data<'a>,
    }
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Data<'a> {
        /// A published JSON object or array, verbatim, so that its numbers keep every digit.
        Published(&'a RawValue),
        Other(&'a Value),
    }

    let published = event.data.as_str().and_then(|text| serde_json::from_str::<&RawValue>(text).ok());
    let data = published.filter(|json| json.get().starts_with(['{', '[']));
    let created_at = Timestamp::from_microsecond(event.sequence as i64).unwrap_or(Timestamp::MAX);
    json::write(&Envelope {
        id,
        r#type: &event.name,
        // Always six digits, so that the texts sort as the events do.
        created_at: format!("{created_at:.6}"),
        channel: event.channel.as_deref(),
        data: data.map_or(Data::Other(&event.data), Data::Published),
    })
}

/// Percent-encodes whatever a header cannot carry unchanged.
fn header_text(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'!'..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
