//! Tests that need the crate's parts together. `tests/webhooks` at the repository's root drives the real binary.

mod cluster;
mod delivery;
mod dropped;
mod engines;
mod formats;
mod message;
mod presence;
mod push;
mod rig;
mod sender;
mod store_budget;
mod store_devices;
mod store_log;
mod store_queue;
mod target;

use std::time::Duration;

use tabwire_common::clock::Time;

use crate::{
    Account, Kind, Notice, Published,
    queue::{Attempt, Delivery, Outcome},
    webhook::{
        endpoint::{Endpoint, Format},
        event::Event,
    },
};

/// 2026-01-01T00:00:00Z.
const START: Time = Time(1_767_225_600_000);

fn at(millis: u64) -> Time {
    START + Duration::from_millis(millis)
}

fn account() -> Account {
    let secret = "7ad3773142a6692b25b8".to_owned().into();
    Account { id: "1".into(), key: "278d425bdf160c739803".into(), secret, previous_secret: None, push: None }
}

/// An endpoint that wants everything. Nothing is ever sent to its URL.
fn endpoint(id: &str, format: Format) -> Endpoint {
    let url = format!("https://receiver.invalid/{id}").parse().unwrap();
    Endpoint { id: id.into(), events: vec!["*".into()], ..Endpoint::new(url, format, START) }
}

fn event(sequence: u64, channel: &str, kind: Kind) -> Event {
    Notice { sequence, channel: channel.into(), kind }.into_event()
}

fn published(sequence: u64, channel: &str, name: &str, data: &str) -> Published {
    Published { sequence, once: false, channel: channel.into(), name: name.into(), data: data.into() }
}

fn event_of(published: &Published) -> Event {
    serde_json::from_str(&published.to_event_json()).unwrap()
}

fn order(sequence: u64, data: &str) -> Event {
    event_of(&published(sequence, "orders", "order", data))
}

fn events_of(delivery: &Delivery) -> Vec<Event> {
    delivery.events.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

fn added(user_id: &str) -> Kind {
    Kind::MemberAdded { user_id: user_id.into() }
}

fn removed(user_id: &str) -> Kind {
    Kind::MemberRemoved { user_id: user_id.into() }
}

/// The delivery's next attempt. One that is retried falls due a minute later.
fn attempt(delivery: &Delivery, outcome: Outcome, time: Time) -> Attempt {
    Attempt {
        outcome,
        status: Some(if outcome == Outcome::Delivered { 200 } else { 500 }),
        response: "a \"reply\"\n".into(),
        duration_ms: 7,
        next_attempt_at: (outcome == Outcome::Retrying).then(|| time + Duration::from_secs(60)),
        ..Attempt::begin(delivery, "order", time)
    }
}
