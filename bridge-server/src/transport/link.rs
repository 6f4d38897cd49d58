//! The bridge's end of a link: one wire, and the streams that are attached to it.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tabwire_protocol::link::{self, Frame, StreamId, Streams};

use super::{Part, Wire};
use crate::{
    hub::{Rate, SessionId},
    ids::Token,
    refusal::{Cause, Result},
};

pub struct Link {
    pub token: Token,
    wire: Arc<Wire>,
    /// A stream has no session while its attach is being authorised. The map is gone once the link is.
    streams: Mutex<Option<HashMap<StreamId, Option<SessionId>>>>,
    posts: Mutex<Rate>,
}

impl Link {
    pub fn open(wire: Arc<Wire>, token: Token) -> Arc<Self> {
        wire.send([Frame::Hello { version: link::VERSION, secret: token.expose() }.encode().into()]);
        Arc::new(Self { token, wire, streams: Mutex::new(Some(HashMap::new())), posts: Mutex::default() })
    }

    pub fn wire(&self) -> &Arc<Wire> {
        &self.wire
    }

    pub fn heartbeat(&self) {
        self.wire.send([Frame::Heartbeat.encode().into()]);
    }

    pub fn throttle(&self, per_second: u32) -> Result<()> {
        self.posts.lock().take(per_second, "requests (limits.posts_per_second)", Instant::now())
    }

    /// Takes a stream's number, ahead of [`Self::fill`].
    pub fn reserve(&self, stream: StreamId, limit: usize) -> Result<()> {
        let mut streams = self.streams.lock();
        let streams = streams.as_mut().ok_or_else(Token::gone)?;
        if streams.contains_key(&stream) {
            return Err(Cause::BadRequest.because(format!("stream {stream} is already attached")));
        }
        if streams.len() >= limit {
            return Err(Cause::RateLimited.because(format!("the link is at limits.streams_per_link, {limit}")));
        }
        streams.insert(stream, None);
        Ok(())
    }

    /// False if the stream was detached, or the link closed, since the reservation.
    pub fn fill(&self, stream: StreamId, session: SessionId) -> bool {
        let mut streams = self.streams.lock();
        let reserved = streams.as_mut().and_then(|streams| streams.get_mut(&stream)).filter(|place| place.is_none());
        reserved.map(|place| *place = Some(session)).is_some()
    }

    pub fn detach(&self, stream: StreamId) -> Option<SessionId> {
        self.streams.lock().as_mut()?.remove(&stream)?
    }

    /// Takes no more streams, and returns the sessions of those that it had.
    pub fn dissolve(&self) -> impl Iterator<Item = SessionId> + use<> {
        self.streams.lock().take().into_iter().flat_map(HashMap::into_values).flatten()
    }

    pub(super) fn send(&self, streams: Vec<StreamId>, block: Part) {
        self.wire.send([Frame::address(&streams.into_iter().collect()).into(), block]);
    }

    pub(super) fn end(&self, stream: StreamId) {
        self.detach(stream);
        self.wire.send([Frame::End(Streams::one(stream)).encode().into()]);
    }
}
