//! Getting one message to many sessions.

use slab::Slab;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{Ending, Hub, Message, Outlet, sessions::Session};
use crate::event::Event;

impl<O: Outlet> Hub<O> {
    /// Tells each session that is not catching up how far it has read.
    pub fn heartbeat(&self) {
        let Some(head) = self.head else { return };
        let live = self.sessions.iter().map(|(_, session)| session).filter(|session| session.held.is_none());
        O::deliver(&Message::Heartbeat(head), live.map(|session| &session.outlet));
    }

    pub(super) fn send_event(&mut self, event: Event, id: Option<Cursor>) {
        let (channel, except) = (event.channel.clone(), event.except);
        let message = Message::Event { event, id };
        self.broadcast(&channel, &message, |session| Some(session.socket) != except);
        let taps = self.taps.iter().filter(|(_, prefix)| channel.starts_with(prefix));
        O::deliver(&message, taps.map(|(slot, _)| &self.sessions[*slot].outlet));
    }

    pub(super) fn broadcast(&mut self, channel: &ChannelName, message: &Message, to: impl Fn(&Session<O>) -> bool) {
        let slots = self.subscribers.get(channel).into_iter().flatten().copied();
        let waiting = deliver(&self.sessions, slots.filter(|slot| to(&self.sessions[*slot])), message);
        self.hold_back(waiting, message);
    }

    pub(super) fn send_to(&mut self, slots: Vec<usize>, message: &Message) {
        let waiting = deliver(&self.sessions, slots.into_iter(), message);
        self.hold_back(waiting, message);
    }

    /// Sends a message at once, even to a session that is catching up.
    pub(super) fn send_now(&self, slot: usize, message: &Message) {
        O::deliver(message, std::iter::once(&self.sessions[slot].outlet));
    }

    fn hold_back(&mut self, slots: Vec<usize>, message: &Message) {
        for slot in slots {
            let Some(held) = &mut self.sessions[slot].held else { continue };
            held.bytes += message.size();
            held.messages.push(message.clone());
            // Half the backlog, so that what is held fits in the connection's queue when it is let go.
            if held.bytes > self.rules.limits.backlog_bytes / 2 {
                self.remove(slot).end(Ending::TooSlow);
            }
        }
    }
}

/// Delivers to the sessions that are live, and returns the slots of those that are catching up.
fn deliver<O: Outlet>(
    sessions: &Slab<Session<O>>,
    slots: impl Iterator<Item = usize>,
    message: &Message,
) -> Vec<usize> {
    let mut waiting = Vec::new();
    let live = slots.filter_map(|slot| match &sessions[slot] {
        Session { held: None, outlet, .. } => Some(outlet),
        _ => {
            waiting.push(slot);
            None
        }
    });
    O::deliver(message, live);
    waiting
}
