//! Keeps the browser from stopping the worker, which would end every stream.
//!
//! Chromium and WebKit stop a worker that leaves a request unanswered for too long. So a stream whose server is later
//! than that with its head is given one by the gateway.
//!
//! Firefox stops a worker 30 s after its last event, even while it serves streams. Only a page can cause an event.
//! Without the page script, the gateway gets one by ending a stream's response. The stream stays on its upstream, and
//! its reconnect is answered from what was kept meanwhile.

use std::rc::Rc;

use super::stream::{Route, Stream};
use super::{Browser, Engine, Head, Millis};

/// Chromium allows a request five minutes, and WebKit 70 s.
const CHROMIUM_HEAD_WAIT: Millis = 280_000;
const WEBKIT_HEAD_WAIT: Millis = 60_000;

/// The idleness at which an `EventSource` is made to reconnect.
const ROTATE_AFTER: Millis = 20_000;

/// Any other client may not reconnect at all, so it is ended only when the worker is about to take it down anyway.
const LAST_RESORT_AFTER: Millis = 26_000;

/// How long a stream has to come back before another one is tried.
const RETURN_WAIT: Millis = 3000;

impl Engine {
    pub(super) fn keep_alive(&mut self) {
        match self.browser {
            Browser::Chromium => self.open_streams_older_than(CHROMIUM_HEAD_WAIT),
            Browser::WebKit => self.open_streams_older_than(WEBKIT_HEAD_WAIT),
            Browser::Firefox => self.cause_event(),
        }
    }

    fn open_streams_older_than(&mut self, age: Millis) {
        let is_late = |stream: &&mut Stream| !stream.is_open() && self.now >= stream.joined_at + age;
        for stream in self.streams.iter_mut().filter(is_late) {
            stream.open(&Rc::new(Head::minimal()));
        }
    }

    fn cause_event(&mut self) {
        let parked_for = |stream: &Stream| stream.parked.as_ref().map(|parked| self.now - parked.since);
        let idle = self.now - self.active_at;
        if idle < ROTATE_AFTER || self.streams.iter().filter_map(parked_for).any(|time| time < RETURN_WAIT) {
            return;
        }
        let can_park = |stream: &&mut Stream| {
            let is_reading = stream.parked.is_none() && stream.route != Route::Over;
            is_reading
                && stream.request.is_get()
                && stream.is_between_events()
                && (stream.request.like_event_source || (stream.is_open() && idle >= LAST_RESORT_AFTER))
        };
        // The app of a bound or linked stream takes a reconnect to mean a new session, so those come last.
        let harm = |stream: &&mut Stream| {
            let Stream { request, group, .. } = &**stream;
            (!request.like_event_source, !stream.is_open(), group.is_bound.get(), group.bridge.is_some())
        };
        if let Some(stream) = self.streams.iter_mut().filter(can_park).min_by_key(harm) {
            stream.open(&Rc::new(Head::minimal()));
            stream.park(self.now, &mut self.actions);
        }
    }
}
