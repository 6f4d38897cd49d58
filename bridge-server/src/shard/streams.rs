//! A stream, from its greeting to its end.

use tabwire_protocol::link::StreamId;

use super::{Locked, Priority, Shard, Slot};
use crate::{
    auth::Grant,
    connection::{Ids, Resume, Stream},
    model::{Message, SocketId, Token, code},
    refusal::Result,
    transport::Format,
};

/// The id of the one stream of a connection that is not a link.
pub const DIRECT: StreamId = 0;

/// A stream that has passed authorisation.
pub struct Opening {
    pub id: StreamId,
    pub socket: SocketId,
    pub format: Format,
    pub former: Vec<SocketId>,
    /// Each for a different channel.
    pub grants: Vec<Grant>,
    pub resume: Resume,
}

impl Opening {
    /// For a connection of its own, with no channels yet.
    pub fn direct(format: Format) -> Self {
        let socket = SocketId::generate();
        Self { id: DIRECT, socket, format, former: Vec::new(), grants: Vec::new(), resume: Resume::Fresh }
    }
}

impl Locked<'_> {
    /// Greets a new stream and subscribes it, to all of its channels or, with no message sent, to none.
    pub fn open_stream(&mut self, opening: Opening) -> Result<()> {
        let Opening { id, socket, format, former, grants, resume } = opening;
        let head = self.shard.running_head()?;
        let hub = self.shard.context.hub.clone();
        let mut claims = hub.claims();
        self.admit_stream()?;
        self.admit_channels(0, &grants, claims.current())?;

        let token = self.add_stream(id, socket, format, former);
        let resume = resume.within(head);
        let channels: Vec<_> = grants.iter().map(|grant| grant.channel.clone()).collect();
        let greeting = Message::Greeting {
            socket,
            token,
            channels: channels.clone(),
            activity_timeout: self.shard.rules.activity_timeout,
            cursor: if let Resume::After(cursor) = resume { cursor } else { head },
        };
        self.connection().send(id, greeting);
        for grant in grants {
            self.join(id, grant, None, &mut claims);
        }
        if !channels.is_empty() {
            self.connection().plan(id, &channels, resume, Ids::Keep, head);
        }
        Ok(())
    }

    /// Opens a stream that is sent every event on the channels with this prefix, and occupies none of them.
    pub fn open_tap(&mut self, prefix: String) -> Result<()> {
        let head = self.shard.running_head()?;
        self.admit_stream()?;
        self.add_stream(DIRECT, SocketId::generate(), Format::Envelope, Vec::new());
        self.shard.taps.push((self.slot, prefix));
        self.connection().send(DIRECT, Message::Heartbeat(head));
        Ok(())
    }

    /// Forgets a stream whose client has gone.
    pub fn remove_stream(&mut self, id: StreamId) {
        self.shard.remove_stream(self.slot, id);
    }

    /// Ends a stream with an error and a close that have the same code. Old clients read only the error.
    pub fn refuse_stream(&mut self, id: StreamId, code: u16, reason: &str) {
        self.shard.refuse_stream(self.slot, id, code, reason);
    }

    /// The caller has seen that it exists.
    pub fn stream(&mut self, id: StreamId) -> &mut Stream {
        self.connection().stream_mut(id).expect("the stream was found under this lock")
    }

    fn admit_stream(&self) -> Result<()> {
        self.shard.rules.limits.check_app_connections(self.shard.context.metrics.streams.get() as usize)
    }

    fn add_stream(&mut self, id: StreamId, socket: SocketId, format: Format, former: Vec<SocketId>) -> Token {
        let token = self.shard.new_token(self.slot);
        self.connection().add_stream(Stream::new(id, socket, token, format, former));
        self.shard.context.metrics.streams.inc();
        token
    }
}

impl Shard {
    pub(super) fn refuse_stream(&mut self, slot: Slot, id: StreamId, code: u16, reason: &str) {
        let connection = &mut self.entries[slot].connection;
        connection.send(id, Message::Error { code: Some(code), message: reason.into() });
        connection.end_stream(id, code, reason);
        self.remove_stream(slot, id);
        self.flush(slot, Priority::Prompt);
    }

    /// Ends a connection, and tells its clients to come back. They lose nothing if they resume.
    pub(super) fn send_away(&mut self, slot: Slot) {
        let connection = &mut self.entries[slot].connection;
        let ids: Vec<_> = connection.streams().iter().map(|stream| stream.id).collect();
        for id in ids {
            connection.end_stream(id, code::RESTARTING, "reconnect");
        }
        connection.output.end();
        self.remove_streams(slot);
        self.flush(slot, Priority::Bulk);
    }

    pub(super) fn remove_streams(&mut self, slot: Slot) {
        for stream in self.entries[slot].connection.remove_streams() {
            self.forget_stream(slot, stream);
        }
    }

    fn remove_stream(&mut self, slot: Slot, id: StreamId) {
        if let Some(stream) = self.entries[slot].connection.remove_stream(id) {
            self.forget_stream(slot, stream);
        }
    }

    fn forget_stream(&mut self, slot: Slot, mut stream: Stream) {
        for subscription in std::mem::take(&mut stream.subscriptions) {
            self.leave(slot, stream.id, subscription);
        }
        if let Some(user) = stream.user() {
            self.sign_out(slot, stream.id, user);
        }
        self.context.metrics.streams.dec();
    }
}
