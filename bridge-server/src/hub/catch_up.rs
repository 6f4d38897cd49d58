//! The seam between history and live delivery.
//!
//! A session that needs the history is subscribed at once, at the head, and its live messages are held. The caller
//! reads what lies before that head and passes it to [`Hub::replay`]; then the held messages follow. So no event is
//! missed, none comes twice, and the hub never waits for storage.

use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{Hub, Message, Outlet, SessionId};

/// Where a subscriber asks to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    Fresh,
    After(Cursor),
    /// It has a cursor that cannot be placed, so it may have missed anything.
    Lost,
}

impl Resume {
    pub fn parse(last_event_id: Option<&str>) -> Self {
        last_event_id.filter(|id| !id.is_empty()).map_or(Self::Fresh, |id| id.parse().map_or(Self::Lost, Self::After))
    }

    /// The cursor, if it is a place in the history that ends at `head`.
    pub fn within(self, head: Cursor) -> Option<Cursor> {
        match self {
            Self::After(cursor) if cursor.epoch == head.epoch && cursor.seq <= head.seq => Some(cursor),
            _ => None,
        }
    }
}

/// What a session must be sent before it goes live. Sessions with equal ones can share the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatchUp {
    pub channels: Vec<ChannelName>,
    pub resume: Resume,
    /// Everything after this is being held.
    pub until: Cursor,
    /// False on a stream that is already open, whose cursor an old event's id would move backwards.
    pub with_ids: bool,
}

#[derive(Default)]
pub(super) struct Held {
    pub catch_ups: usize,
    pub messages: Vec<Message>,
    pub bytes: usize,
}

impl<O: Outlet> Hub<O> {
    pub(super) fn begin_catch_up(
        &mut self,
        slot: usize,
        channels: Vec<ChannelName>,
        resume: Resume,
        with_ids: bool,
    ) -> Option<CatchUp> {
        let until = self.head?;
        let resume = match resume {
            Resume::After(_) => resume.within(until).map_or(Resume::Lost, Resume::After),
            other => other,
        };
        let is_needed = match resume {
            Resume::Fresh | Resume::Lost => channels.iter().any(ChannelName::is_cached),
            Resume::After(cursor) => cursor != until,
        };
        // The greeting has moved the client's cursor to the head, so the gap leaves in the same write.
        if resume == Resume::Lost && !channels.is_empty() {
            self.send_now(slot, &Message::Gap(channels.clone()));
        }
        if !is_needed || channels.is_empty() {
            return None;
        }
        self.sessions.get_mut(slot)?.held.get_or_insert_default().catch_ups += 1;
        Some(CatchUp { channels, resume, until, with_ids })
    }

    /// Sends a message ahead of what is held. An event skips the sessions that have left its channel.
    pub fn replay(&self, ids: &[SessionId], message: &Message) {
        let sessions = ids.iter().filter_map(|id| self.slot(*id).ok()).map(|slot| &self.sessions[slot]);
        let wanting = sessions.filter(|s| !matches!(message, Message::Event { event, .. } if !s.is_on(&event.channel)));
        O::deliver(message, wanting.map(|session| &session.outlet));
    }

    pub fn finish_catch_up(&mut self, id: SessionId, catch_up: &CatchUp) {
        let Ok(slot) = self.slot(id) else { return };
        let finished = self.sessions[slot].held.take_if(|held| {
            held.catch_ups -= 1;
            held.catch_ups == 0
        });
        let Some(held) = finished else { return };
        for message in &held.messages {
            self.send_now(slot, message);
        }
        // A replay without ids left the client's cursor behind it, where a second cut would repeat it.
        if let Some(head) = self.head.filter(|_| !catch_up.with_ids && catch_up.resume != Resume::Fresh) {
            self.send_now(slot, &Message::Heartbeat(head));
        }
    }
}
