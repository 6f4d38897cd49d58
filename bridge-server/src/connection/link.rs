//! What a connection has in addition when it is a link.

use std::{collections::HashMap, time::Instant};

use tabwire_protocol::link::StreamId;

use super::{Connection, Rate};
use crate::{
    config::Limits,
    model::Token,
    refusal::{Cause, Result},
};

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

    /// A stream that is still being authorised keeps its place until that is over, since the work goes on.
    pub fn cancel(&mut self, id: StreamId) {
        if let Some(attaching) = self.attaching.get_mut(&id) {
            attaching.is_wanted = false;
        }
    }

    /// Ends what [`Connection::reserve`] began. Returns whether the stream is still wanted.
    pub fn release(&mut self, id: StreamId) -> bool {
        self.attaching.remove(&id).is_some_and(|attaching| attaching.is_wanted)
    }

    pub fn throttle(&mut self, per_second: u32, now: Instant) -> Result<()> {
        self.posts.take(per_second, "requests (limits.posts_per_second)", now)
    }
}

impl Connection {
    /// Takes a stream's number on a link, for as long as the stream is being authorised.
    pub fn reserve(&mut self, id: StreamId, channels: usize, limits: &Limits) -> Result<()> {
        let is_open = self.stream(id).is_some();
        let link = self.link.as_mut().expect("only a link is attached to");
        if is_open || link.attaching.contains_key(&id) {
            return Err(Cause::BadRequest.because(format!("stream {id} is already attached")));
        }
        let most = limits.streams_per_link;
        if self.streams.len() + link.attaching.len() >= most {
            return Err(Cause::RateLimited.because(format!("the link is at limits.streams_per_link, {most}")));
        }
        let reserved: usize = link.attaching.values().map(|attaching| attaching.channels).sum();
        self.budget.check_subscriptions(reserved + channels, limits)?;
        link.attaching.insert(id, Attaching { channels, is_wanted: true });
        Ok(())
    }
}
