//! Keeps a worker alive in Firefox, which stops it 30 s after its last event even while it serves streams.
//!
//! Only a page can cause an event. Without the page script, the gateway gets one by ending a stream's response. The stream
//! stays on its upstream, and its reconnect is answered from what was kept meanwhile.

use super::stream::{Route, Stream};
use super::{Engine, Join, MAX_BUFFER, Millis, StreamId};

/// The idleness at which an `EventSource` is made to reconnect.
const ROTATE_AFTER: Millis = 20_000;

/// Any other client may not reconnect at all, so it is ended only when the worker is about to take it down anyway.
const LAST_RESORT_AFTER: Millis = 26_000;

/// How long a stream has to come back before another one is tried.
const RETURN_WAIT: Millis = 3000;

/// How long its bytes are kept.
const PARKING_LIMIT: Millis = 10_000;

impl Engine {
    pub(super) fn keep_alive(&mut self) {
        let parked_for = |stream: &Stream| stream.parked.as_ref().map(|parked| self.now - parked.since);
        self.streams.retain(|stream| {
            parked_for(stream).is_none_or(|time| time < PARKING_LIMIT && stream.unsent_bytes() <= MAX_BUFFER)
        });

        let idle = self.now - self.active_at;
        if idle < ROTATE_AFTER || self.streams.iter().filter_map(parked_for).any(|time| time < RETURN_WAIT) {
            return;
        }
        let can_park = |stream: &&mut Stream| {
            let is_reading = stream.is_open() && stream.parked.is_none() && stream.route != Route::Over;
            is_reading
                && stream.request.is_get()
                && stream.is_between_events()
                && (stream.request.like_event_source || idle >= LAST_RESORT_AFTER)
        };
        // The app of a bound or linked stream takes a reconnect to mean a new session, so those come last.
        let harm = |stream: &&mut Stream| {
            (!stream.request.like_event_source, stream.group.is_bound.get(), stream.group.bridge.is_some())
        };
        if let Some(stream) = self.streams.iter_mut().filter(can_park).min_by_key(harm) {
            stream.park(self.now, &mut self.actions);
        }
    }

    /// Recognises the reconnect of a parked stream.
    pub(super) fn unpark(&mut self, join: &Join) -> Option<StreamId> {
        let stream = self.streams.iter_mut().find(|stream| {
            let Some(parked) = &stream.parked else { return false };
            let cursor = join.last_event_id.clone().unwrap_or_else(|| join.request.query_cursor(&join.rule));
            parked.cursor == cursor && stream.client == join.client && stream.group.key == join.request.key(&join.rule)
        })?;
        stream.unpark();
        Some(stream.id)
    }
}
