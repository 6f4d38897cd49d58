//! Which endpoints an event goes to, and how.

use tabwire_common::json;

use super::{
    endpoint::{Endpoint, Format},
    event::{self, Event},
    notice::Published,
};
use crate::queue::{Entry, Handling, Identity, Movement, Route, Source, repeatable_delivery_id};

/// `None` if it matters to none of the endpoints.
pub fn observed<'a>(event: &Event, endpoints: impl IntoIterator<Item = &'a Endpoint>) -> Option<Entry> {
    let channel = event.channel.as_deref();
    let is_about =
        |endpoint: &Endpoint| event.name == event::ENDPOINT_DISABLED && event.data["endpoint_id"] == *endpoint.id;
    let followers =
        endpoints.into_iter().filter(|endpoint| endpoint.follows(&event.name, channel) && !is_about(endpoint));
    let route =
        |endpoint: &Endpoint| Route::new(&endpoint.id, event.sequence, handling(endpoint, &event.name, channel));
    let routes: Vec<Route> = followers.map(route).collect();
    (!routes.is_empty()).then(|| Entry {
        movement: event.subject().map(if event.is_departure() { Movement::Departure } else { Movement::Arrival }),
        identity: identity(event),
        ..Entry::new(json::write(event), event.sequence, source(event), routes)
    })
}

/// `None` if none of the endpoints wants it.
pub fn published<'a>(event: &Published, endpoints: impl IntoIterator<Item = &'a Endpoint>) -> Option<Entry> {
    let Published { sequence, once, ref channel, ref name, .. } = *event;
    let route = |endpoint: &Endpoint| {
        let route = Route::new(&endpoint.id, sequence, handling(endpoint, name, Some(channel)));
        if once { Route { id: repeatable_delivery_id(sequence, &endpoint.id), ..route } } else { route }
    };
    let takers = endpoints.into_iter().filter(|endpoint| endpoint.wants_published(channel, name));
    let routes: Vec<Route> = takers.map(route).collect();
    (!routes.is_empty()).then(|| Entry {
        identity: once.then(|| Identity { key: sequence.to_string(), spacing: 1 }),
        ..Entry::new(event.to_event_json(), sequence, Source::Published, routes)
    })
}

fn handling(endpoint: &Endpoint, name: &str, channel: Option<&str>) -> Handling {
    match endpoint.format {
        _ if !endpoint.wants(name, channel) => Handling::Unwanted,
        _ if !endpoint.is_enabled() => Handling::Withheld,
        Format::Pusher => Handling::Batched,
        Format::Envelope => Handling::Alone,
    }
}

pub fn source(event: &Event) -> Source {
    let is_public = |channel: &str| !["private-", "presence-", "#"].iter().any(|kind| channel.starts_with(kind));
    if !event::is_built_in(&event.name) {
        Source::Published
    } else if event.channel.as_deref().is_some_and(is_public) {
        Source::Anonymous
    } else {
        Source::Authorized
    }
}

/// Every node of a cluster reports these events.
fn identity(event: &Event) -> Option<Identity> {
    let Event { name, sequence, .. } = event;
    Some(match (name.as_str(), &event.channel) {
        (event::CACHE_MISS, Some(channel)) => {
            Identity { key: format!("{name} {channel}"), spacing: event::CACHE_MISS_SPACING }
        }
        (event::CLIENT_EVENT | event::SUBSCRIPTION_COUNT, Some(channel)) => {
            Identity { key: format!("{name} {channel} {sequence}"), spacing: 1 }
        }
        _ => Identity { key: event.subject()?, spacing: 1 },
    })
}
