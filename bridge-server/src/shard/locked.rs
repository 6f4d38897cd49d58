//! What another task can do to a connection while it holds the shard's lock.

use std::{sync::Arc, time::Instant};

use parking_lot::MutexGuard;
use tabwire_protocol::link::StreamId;

use super::{DIRECT, Opening, Priority, Shard, Slot, Subscriber, connections::Entry};
use crate::{
    census::Census,
    connection::{Connection, Link, Stream},
    hub::{SharedPage, Step},
    model::Message,
    refusal::Result,
};

/// Its shard has been given every update so far. What is queued on the connection is written soon.
pub struct Locked<'a> {
    pub(super) shard: MutexGuard<'a, Shard>,
    pub(super) slot: Slot,
    /// As those updates left it.
    pub(super) census: Census,
    pub(super) now: Instant,
    pub(super) priority: Priority,
}

impl Locked<'_> {
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.entry().connection
    }

    /// The caller has seen that it is one.
    pub fn link(&mut self) -> &mut Link {
        self.connection().as_link().expect("the handle is a link's")
    }

    /// The caller has seen that it exists.
    pub fn stream(&mut self, id: StreamId) -> &mut Stream {
        self.connection().outlet.stream_mut(id).expect("the stream was found under this lock")
    }

    pub fn send(&mut self, id: StreamId, message: Message) {
        self.connection().outlet.send(id, message);
    }

    /// The caller has seen that the stream exists.
    pub fn subscriber(&mut self, id: StreamId) -> Subscriber<'_> {
        Subscriber { shard: &mut self.shard, slot: self.slot, id, census: &self.census, now: self.now }
    }

    /// Greets a new stream and subscribes it, to all of its channels or, with no message sent, to none.
    pub fn open_stream(&mut self, opening: Opening) -> Result<()> {
        self.subscriber(opening.id).open(opening)
    }

    /// Opens a stream that is sent every event on the channels with this prefix, and occupies none of them.
    pub fn open_tap(&mut self, prefix: String) -> Result<()> {
        self.subscriber(DIRECT).open_tap(prefix)
    }

    /// Forgets a stream whose client has gone.
    pub fn remove_stream(&mut self, id: StreamId) {
        self.shard.connections.remove_stream(self.slot, id);
    }

    /// Ends a stream with an error and a close that have the same code.
    pub fn refuse_stream(&mut self, id: StreamId, code: u16, reason: &str) {
        self.shard.connections.refuse_stream(self.slot, id, code, reason);
    }

    /// Takes the answer to a [`super::Task::Fetch`].
    pub(super) fn finish_fetch(&mut self, step: &Step, fetched: Result<Arc<SharedPage>>) {
        self.priority = Priority::Replay;
        self.entry().is_fetching = false;
        match fetched {
            Ok(page) => self.connection().take_page(step, &page),
            Err(_) => self.shard.connections.send_away(self.slot),
        }
    }

    pub(super) fn entry(&mut self) -> &mut Entry {
        &mut self.shard.connections.entries[self.slot]
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.shard.connections.flush(self.slot, self.priority);
        self.shard.inbox.has_work.notify_one();
    }
}
