//! What a connection has in addition when it is a link.

use std::{collections::HashMap, time::Instant};

use tabwire_protocol::link::StreamId;

use super::Rate;
use crate::{model::Token, refusal::Result};

pub struct Link {
    pub token: Token,
    attaching: HashMap<StreamId, Attaching>,
    /// The POSTs that are attaching streams. Replays wait a moment for them, so that the streams can share one.
    pub gathering: u32,
    posts: Rate,
}

/// A stream that is being authorised.
struct Attaching {
    channels: usize,
    is_wanted: bool,
}

impl Link {
    pub(super) fn new(token: Token) -> Self {
        Self { token, attaching: HashMap::new(), gathering: 0, posts: Rate::default() }
    }

    pub(super) fn is_attaching(&self, id: StreamId) -> bool {
        self.attaching.contains_key(&id)
    }

    pub(super) fn attaching_streams(&self) -> usize {
        self.attaching.len()
    }

    pub(super) fn attaching_channels(&self) -> usize {
        self.attaching.values().map(|attaching| attaching.channels).sum()
    }

    pub(super) fn begin_attach(&mut self, id: StreamId, channels: usize) {
        self.attaching.insert(id, Attaching { channels, is_wanted: true });
    }

    /// A stream that is still being authorised keeps its place until that is over, since the work goes on.
    pub fn cancel(&mut self, id: StreamId) {
        if let Some(attaching) = self.attaching.get_mut(&id) {
            attaching.is_wanted = false;
        }
    }

    /// Ends what [`super::Connection::reserve`] began. Returns whether the stream is still wanted.
    pub fn release(&mut self, id: StreamId) -> bool {
        self.attaching.remove(&id).is_some_and(|attaching| attaching.is_wanted)
    }

    pub fn throttle(&mut self, per_second: u32, now: Instant) -> Result<()> {
        self.posts.take(per_second, "requests (limits.posts_per_second)", now)
    }
}
