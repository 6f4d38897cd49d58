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
    /// The streams that are being authorised, with the number of channels that each asks for.
    pub attaching: HashMap<StreamId, usize>,
    /// The POSTs that are attaching streams. Replays wait a moment for them, so that the streams can share one.
    pub gathering: u32,
    posts: Rate,
}

impl Link {
    pub(super) fn new(token: Token) -> Self {
        Self { token, attaching: HashMap::new(), gathering: 0, posts: Rate::default() }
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
        self.budget.check_subscriptions(channels + link.attaching.values().sum::<usize>(), limits)?;
        link.attaching.insert(id, channels);
        Ok(())
    }
}
