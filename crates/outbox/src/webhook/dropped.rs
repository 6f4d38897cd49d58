//! `tabwire.dropped`, the event that tells an endpoint what it has missed.
//!
//! The store adds up an endpoint's misses for as long as it is away. When it is back, the sum becomes the note of one
//! delivery, and the next miss starts another.

use std::time::Duration;

use serde_json::json;
use tabwire_common::{clock::Time, json};

use super::{
    endpoint::Endpoint,
    event::{self, Event},
    health::Health,
};
use crate::{
    error::Result,
    queue::{Attempt, Delivery, Entry, Handling, Loss, Missed, Route, Source},
};

/// The misses have ended when there has been none for this long.
const QUIET: Duration = Duration::from_secs(1);
/// An endpoint that answers but cannot keep up is told this often.
const INTERVAL: Duration = Duration::from_secs(60);

/// When to tell the endpoint. `None` while it is away.
pub fn due_at(missed: &Missed, endpoint: &Endpoint, health: Health, backlog: i64) -> Option<Time> {
    // An endpoint that hangs has not failed yet, so it must have shown some sign of life since.
    let last_sign_of_life = health.last_success_at.unwrap_or(endpoint.enabled_at).max(endpoint.enabled_at);
    let is_alive = backlog == 0 || last_sign_of_life >= Time(missed.first);
    let is_back = endpoint.is_enabled() && health.consecutive_failures == 0 && is_alive;
    is_back.then(|| (Time(missed.last) + QUIET).min(Time(missed.first) + INTERVAL))
}

/// The store adds what was missed.
pub fn notice(endpoint: &Endpoint, now: Time) -> Entry {
    let event = Event::about_endpoint(event::DROPPED, json!({ "endpoint_id": endpoint.id }), now);
    let route = Route::new(&endpoint.id, event.sequence, Handling::Alone);
    Entry::new(json::write(&event), event.sequence, Source::Authorized, vec![route])
}

/// A delivery's events as they are sent.
pub fn events_of(delivery: &Delivery) -> Result<Vec<Event>> {
    let events = delivery.events.iter().map(|text| serde_json::from_str(text));
    let mut events: Vec<Event> = events.collect::<Result<_, _>>()?;
    if let Some(note) = &delivery.note {
        let Missed { first, last, counts } = serde_json::from_str(note)?;
        let data = &mut events[0].data;
        data["count"] = counts.values().sum::<u64>().into();
        data["from"] = event::timestamp(Time(first).sequence()).into();
        // The end of the last one's millisecond.
        data["to"] = event::timestamp(Time(last + 1).sequence() - 1).into();
        data["reasons"] = json!(counts);
    }
    Ok(events)
}

/// What the endpoint misses when a delivery is given up.
pub fn given_up(delivery: &Delivery, events: &[Event], attempt: &Attempt) -> Option<Missed> {
    if let Some(note) = &delivery.note {
        // A notice waits for the endpoint's next return, unless the endpoint has read and refused it.
        let is_refused = attempt.status.is_some_and(|status| matches!(status, 400 | 422));
        return serde_json::from_str(note).ok().filter(|_| !is_refused);
    }
    let mut missed = None;
    for event in events.iter().filter(|event| event.name != event::ENDPOINT_PING) {
        Missed::one(Loss::OutOfRetries, event.sequence).add_to(&mut missed);
    }
    missed
}
