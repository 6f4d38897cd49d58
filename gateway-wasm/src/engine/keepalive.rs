//! Keeps a worker alive in Firefox, which stops it 30 s after its last event even while it serves streams.
//!
//! Only a page can cause an event. Without the page script, the gateway gets one by ending a tab's response. The tab
//! stays on its upstream, and its reconnect is answered from what was kept meanwhile.

use std::rc::Rc;

use super::group::Group;
use super::tab::{Route, Tab};
use super::{Engine, Join, MAX_BUFFER, Millis, TabId};

/// The idleness at which an `EventSource` is made to reconnect.
const ROTATE_AFTER: Millis = 20_000;

/// Any other client may not reconnect at all, so it is ended only when the worker is about to take it down anyway.
const LAST_RESORT_AFTER: Millis = 26_000;

/// How long a tab has to come back before another one is tried.
const RETURN_WAIT: Millis = 3000;

/// How long its bytes are kept.
const PARKING_LIMIT: Millis = 10_000;

impl Engine {
    pub(super) fn keep_alive(&mut self) {
        let parked_for = |tab: &Tab| tab.parked.as_ref().map(|parked| self.now - parked.since);
        self.tabs
            .retain(|tab| parked_for(tab).is_none_or(|time| time < PARKING_LIMIT && tab.unsent_bytes() <= MAX_BUFFER));

        let idle = self.now - self.active_at;
        if idle < ROTATE_AFTER || self.tabs.iter().filter_map(parked_for).any(|time| time < RETURN_WAIT) {
            return;
        }
        let can_park = |tab: &&mut Tab| {
            let is_reading = tab.is_open() && tab.parked.is_none() && tab.route != Route::Over;
            is_reading && tab.is_between_events() && (tab.request.like_event_source || idle >= LAST_RESORT_AFTER)
        };
        // The app of a bound or linked stream takes a reconnect to mean a new session, so those come last.
        let harm =
            |tab: &&mut Tab| (!tab.request.like_event_source, tab.group.is_bound.get(), tab.group.bridge.is_some());
        if let Some(tab) = self.tabs.iter_mut().filter(can_park).min_by_key(harm) {
            tab.park(self.now, &mut self.actions);
        }
    }

    /// Recognises the reconnect of a parked tab.
    pub(super) fn unpark(&mut self, join: &Join, group: &Rc<Group>) -> Option<TabId> {
        let tab = self.tabs.iter_mut().find(|tab| {
            let has_cursor = tab.parked.as_ref().is_some_and(|parked| parked.cursor == join.resume.cursor);
            has_cursor && tab.client == join.client && Rc::ptr_eq(&tab.group, group)
        })?;
        tab.unpark();
        Some(tab.id)
    }
}
