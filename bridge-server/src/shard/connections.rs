//! The connections of one shard, and every way in which one of them, or one of their streams, can end.

use std::{mem, sync::Arc};

use slab::Slab;
use tabwire_protocol::{cursor::Cursor, link::StreamId};

use super::{
    Context, Slot,
    audiences::Audiences,
    capacity::Permit,
    schedule::{Priority, Schedule},
    wire::{Wakeups, Wire},
};
use crate::{
    connection::{Connection, Counts, Stream, Subscription},
    hub::{Inbox, Step},
    metrics::AppMetrics,
    model::{Bookmark, Message, Seat, code},
    transport::Format,
};

const REAUTHORIZE: &str = "reconnect, to be authorised again";

pub struct Connections {
    pub entries: Slab<Entry>,
    pub audiences: Audiences,
    pub schedule: Schedule,
    pub wakeups: Arc<Wakeups>,
    /// For the shard's task to take.
    pub errands: Vec<Errand>,
    /// Not yet in the metrics, whose counters all cores share.
    pub counts: Counts,
    metrics: AppMetrics,
    next_serial: u64,
}

pub struct Entry {
    pub connection: Connection,
    pub wire: Wire,
    /// Tells it from the other connections that have had its slot.
    pub serial: u64,
    /// The shard's second in which it opened.
    pub opened: u32,
    /// The list of the schedule that it is on.
    pub priority: Option<Priority>,
    pub is_fetching: bool,
    _permit: Permit,
}

/// Something that a connection needs done, and that has to wait for the log.
pub struct Errand {
    pub slot: Slot,
    pub serial: u64,
    pub task: Task,
}

pub enum Task {
    /// A connection has one of these at a time.
    Fetch { epoch: u32, step: Step },
    /// A WebSocket is closed only once every node can know where it left off.
    Bookmark(Bookmark),
}

impl Connections {
    pub fn new(context: &Context, inbox: Arc<Inbox>) -> Self {
        Self {
            entries: Slab::new(),
            audiences: Audiences::new(context.hub.clone()),
            schedule: Schedule::new(context.hub.inboxes().len()),
            wakeups: Wakeups::new(inbox),
            errands: Vec::new(),
            counts: Counts::default(),
            metrics: context.metrics.clone(),
            next_serial: 0,
        }
    }

    pub fn insert(&mut self, connection: Connection, permit: Permit, second: u32) -> Slot {
        self.metrics.connections(connection.transport.name()).inc();
        self.next_serial += 1;
        let wire = Wire::new(self.wakeups.waker(self.entries.vacant_key()), connection.transport);
        self.entries.insert(Entry {
            connection,
            wire,
            serial: self.next_serial,
            opened: second,
            priority: None,
            is_fetching: false,
            _permit: permit,
        })
    }

    pub fn add_stream(&mut self, slot: Slot, stream: Stream) {
        self.entries[slot].connection.add_stream(stream);
        self.metrics.streams.inc();
    }

    /// Has a connection written, at the latest when its priority says.
    pub fn flush(&mut self, slot: Slot, priority: Priority) {
        self.schedule.add(slot, &mut self.entries[slot].priority, priority);
    }

    /// Drops a connection, with its socket and whatever it had queued.
    pub fn close(&mut self, slot: Slot) {
        self.remove_streams(slot);
        self.audiences.taps.retain(|(tap, _)| *tap != slot);
        let mut connection = self.entries.remove(slot).connection;
        connection.report_unread(false);
        self.counts += connection.outlet.take_counts();
        self.metrics.connections(connection.transport.name()).dec();
    }

    pub fn close_slow_reader(&mut self, slot: Slot) {
        self.metrics.slow_readers.inc();
        self.close(slot);
    }

    /// Ends a connection, and tells its clients to come back. They lose nothing if they resume.
    pub fn send_away(&mut self, slot: Slot) {
        let connection = &mut self.entries[slot].connection;
        let ids: Vec<_> = connection.outlet.streams().iter().map(|stream| stream.id).collect();
        for id in ids {
            connection.end_stream(id, code::RESTARTING, "reconnect");
        }
        connection.outlet.output.end();
        self.remove_streams(slot);
        self.flush(slot, Priority::Bulk);
    }

    /// Ends a stream with an error and a close that have the same code. Old clients read only the error.
    pub fn refuse_stream(&mut self, slot: Slot, id: StreamId, code: u16, reason: &str) {
        let connection = &mut self.entries[slot].connection;
        connection.outlet.send(id, Message::Error { code: Some(code), message: reason.into() });
        connection.end_stream(id, code, reason);
        self.remove_stream(slot, id);
        self.flush(slot, Priority::Prompt);
    }

    /// Has a stream reconnect. That gives it a new socket id, for which it needs new signatures. `joining` is a channel
    /// that it was about to resume.
    pub fn reauthorize(&mut self, slot: Slot, id: StreamId, head: Cursor, joining: Option<(Seat, Cursor)>) {
        let Entry { connection, serial, .. } = &mut self.entries[slot];
        let Some(stream) = connection.outlet.stream(id) else { return };
        if let Some(client) = stream.fingerprint() {
            let place = |Subscription { channel, member }: &Subscription| {
                (stream.seat(channel, member.as_ref()), connection.position(id, channel, head))
            };
            let cursors = stream.subscriptions.iter().map(place).chain(joining).collect();
            self.errands.push(Errand { slot, serial: *serial, task: Task::Bookmark(Bookmark { client, cursors }) });
            self.remove_streams(slot);
        } else {
            connection.end_stream(id, code::RECONNECT, REAUTHORIZE);
            self.remove_stream(slot, id);
            self.flush(slot, Priority::Bulk);
        }
    }

    /// Ends a WebSocket whose bookmark is in the log.
    pub fn finish_bookmark(&mut self, slot: Slot) {
        let output = &mut self.entries[slot].connection.outlet.output;
        let close = Message::Close { code: code::RECONNECT, reason: REAUTHORIZE.into() };
        output.push(Format::WebSocket.encode(&close).into());
        output.end();
    }

    pub fn remove_stream(&mut self, slot: Slot, id: StreamId) {
        let stream = self.entries[slot].connection.remove_stream(id);
        self.forget(slot, stream);
    }

    pub fn remove_streams(&mut self, slot: Slot) {
        let streams = self.entries[slot].connection.remove_streams();
        self.forget(slot, streams);
    }

    pub fn report_counts(&mut self) {
        let counts = mem::take(&mut self.counts);
        if counts.events > 0 || counts.gaps > 0 {
            self.metrics.deliveries.inc_by(counts.events.into());
            self.metrics.gaps.inc_by(counts.gaps.into());
        }
    }

    /// Gives back the memory that a crowd left behind.
    pub fn shrink(&mut self) {
        self.audiences.channels.shrink();
        self.audiences.watchers.shrink();
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
    }

    fn forget(&mut self, slot: Slot, streams: impl IntoIterator<Item = Stream>) {
        for stream in streams {
            self.audiences.forget(slot, stream, &self.entries[slot].connection.budget);
            self.metrics.streams.dec();
        }
    }
}
