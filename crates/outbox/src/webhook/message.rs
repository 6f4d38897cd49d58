//! The body and headers of one attempt. They are made afresh each time, because receivers refuse old timestamps.

use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};
use tabwire_common::{clock::Time, json};

use super::{
    endpoint::{Endpoint, Format},
    event::{self, Event},
    signature::{hmac_sha256, sign},
};
use crate::{account::Account, http::sender::Message};

/// `id` is the delivery's. An envelope has one event.
pub fn compose(id: &str, events: &[Event], endpoint: &Endpoint, account: &Account, now: Time) -> Message {
    // Pusher's Node SDK refuses a content type with a charset.
    let mut headers = vec![("content-type", "application/json".to_owned())];
    let body = match endpoint.format {
        Format::Pusher => {
            let body = batch(events, now);
            headers.push(("x-pusher-key", account.key.clone()));
            headers.push(("x-pusher-signature", hex::encode(hmac_sha256(account.secret.expose().as_bytes(), &body))));
            body
        }
        Format::Envelope => {
            headers.push(("webhook-type", header_text(&events[0].name)));
            envelope(id, &events[0])
        }
    };

    let timestamp = now.0 / 1000;
    let secrets = [&endpoint.secret].into_iter().chain(endpoint.overlapping_secrets(now).map(|old| &old.secret));
    let signatures: Vec<_> = secrets.filter_map(|secret| sign(secret, id, timestamp, &body)).collect();
    headers.push(("webhook-id", id.to_owned()));
    headers.push(("webhook-timestamp", timestamp.to_string()));
    headers.push(("webhook-signature", signatures.join(" ")));
    let mut message = Message::new(headers, body.into());
    message.headers.extend(endpoint.headers.pairs());
    message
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
    json::write(&Envelope {
        id,
        r#type: &event.name,
        created_at: event::timestamp(event.sequence),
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
