//! One channel's events, taken once although several sockets receive them.
//!
//! A presence channel is heard on a socket per user. The oldest listener leads; each of the others keeps the
//! difference between what it has heard and what was taken, so that it can lead next with nothing lost or repeated.

use std::collections::VecDeque;

use super::{frames::Roster, socket::Serial};
use crate::model::Event;

/// How far two sockets may drift apart, in events.
const MAX_DRIFT: usize = 256;

#[derive(Default)]
pub struct Feed {
    /// Those that are subscribed come first, oldest first.
    listeners: Vec<Listener>,
}

#[derive(Default)]
struct Listener {
    serial: Serial,
    is_subscribed: bool,
    roster: Roster,
    /// Heard, and not yet taken.
    ahead: VecDeque<Event>,
    /// Taken, and not yet heard.
    behind: VecDeque<Event>,
    has_matched: bool,
    /// A queue has overflowed since the last match.
    has_drifted: bool,
}

impl Listener {
    fn matched(&mut self) {
        (self.has_matched, self.has_drifted) = (true, false);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Left,
    Failed,
}

pub struct Succession {
    /// What the next lead had heard already.
    pub events: Vec<Event>,
    /// False if events may have fallen between the two leads.
    pub is_sure: bool,
}

impl Feed {
    pub fn is_empty(&self) -> bool {
        self.listeners.is_empty()
    }

    pub fn has(&self, serial: Serial) -> bool {
        self.listeners.iter().any(|listener| listener.serial == serial)
    }

    pub fn lead(&self) -> Option<Serial> {
        self.listeners.first().filter(|first| first.is_subscribed).map(|lead| lead.serial)
    }

    /// The roster as the lead knows it.
    pub fn roster(&self) -> Option<&Roster> {
        self.lead().map(|_| &self.listeners[0].roster)
    }

    /// A socket is about to subscribe. What is taken from now on may reach it too.
    pub fn add(&mut self, serial: Serial) {
        self.listeners.push(Listener { serial, ..Listener::default() });
    }

    pub fn subscribed(&mut self, serial: Serial) {
        if let Some(listener) = self.find(serial) {
            listener.is_subscribed = true;
            self.listeners.sort_by_key(|listener| !listener.is_subscribed);
        }
    }

    pub fn set_roster(&mut self, serial: Serial, roster: Roster) {
        if let Some(listener) = self.find(serial) {
            listener.roster = roster;
        }
    }

    pub fn remove(&mut self, serial: Serial, exit: Exit) -> Succession {
        let led = self.lead() == Some(serial);
        self.listeners.retain(|listener| listener.serial != serial);
        let Some(next) = self.listeners.first_mut().filter(|next| led && next.is_subscribed) else {
            return Succession { events: Vec::new(), is_sure: true };
        };
        // A lead that failed may have fallen silent before the next one subscribed.
        let is_sure = !next.has_drifted && (exit == Exit::Left || next.has_matched);
        let events = Vec::from(std::mem::take(&mut next.ahead));
        events.iter().for_each(|event| self.take(event));
        Succession { events, is_sure }
    }

    /// Returns the event if it is to be taken now.
    pub fn hear(&mut self, serial: Serial, event: Event) -> Option<Event> {
        let leads = self.lead() == Some(serial);
        let listener = self.find(serial).filter(|listener| listener.is_subscribed)?;
        if pass(&mut listener.behind, &event) {
            listener.matched();
            return None;
        }
        listener.behind.clear();
        if !leads {
            listener.has_drifted |= push(&mut listener.ahead, event);
            return None;
        }
        self.take(&event);
        Some(event)
    }

    fn take(&mut self, event: &Event) {
        for follower in self.listeners.iter_mut().skip(1) {
            if pass(&mut follower.ahead, event) {
                follower.matched();
            } else {
                follower.has_drifted |= push(&mut follower.behind, event.clone());
            }
        }
    }

    fn find(&mut self, serial: Serial) -> Option<&mut Listener> {
        self.listeners.iter_mut().find(|listener| listener.serial == serial)
    }
}

/// If the queue has the event, drops it and all before it.
fn pass(queue: &mut VecDeque<Event>, event: &Event) -> bool {
    queue.iter().position(|other| other == event).map(|index| queue.drain(..=index)).is_some()
}

/// Returns whether the oldest event had to make room.
fn push(queue: &mut VecDeque<Event>, event: Event) -> bool {
    queue.push_back(event);
    queue.len() > MAX_DRIFT && queue.pop_front().is_some()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_successor_that_may_have_missed_something_says_so() {
        let is_sure = |shared: usize, alone: usize, exit| {
            let mut feed = Feed::default();
            for serial in [0, 1] {
                feed.add(serial);
                feed.subscribed(serial);
            }
            let event = |n: usize| Event::new("c".parse().unwrap(), "e", n.to_string());
            (0..shared).for_each(|n| drop(feed.hear(0, event(n))));
            (0..shared + alone).for_each(|n| drop(feed.hear(1, event(n))));
            feed.remove(0, exit).is_sure
        };
        assert!(is_sure(0, 1, Exit::Left) && is_sure(1, MAX_DRIFT, Exit::Failed));
        assert!(!is_sure(0, 1, Exit::Failed) && !is_sure(1, MAX_DRIFT + 1, Exit::Left));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_lead_may_leave_at_any_skew(data in vec(0..3u8, 1..30), turns in vec(0..3usize, 0..60)) {
            let events: Vec<Event> = data.iter().map(|n| Event::new("c".parse().unwrap(), "e", n.to_string())).collect();
            let mut feed = Feed::default();
            let mut heard = [0; 3];
            let mut taken = Vec::new();
            for serial in 0..3 {
                feed.add(serial);
                feed.subscribed(serial);
            }
            let mut hear = |feed: &mut Feed, socket: usize| {
                heard[socket] += 1;
                feed.hear(socket as Serial, events.get(heard[socket] - 1)?.clone())
            };
            taken.extend(turns.iter().filter_map(|socket| hear(&mut feed, *socket)));
            taken.extend([0, 1].into_iter().flat_map(|serial| feed.remove(serial, Exit::Left).events));
            taken.extend(events.iter().filter_map(|_| hear(&mut feed, 2)));
            prop_assert_eq!(&taken, &events);
        }
    }
}
