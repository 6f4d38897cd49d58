//! Events that went to the upstream a moment ago, so that they are recognised when they come back.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::model::{Event, SocketId};

const ROUND_TRIP: Duration = Duration::from_secs(10);
const CAPACITY: usize = 4096;

#[derive(Default)]
pub struct Recent(VecDeque<(Instant, Event)>);

impl Recent {
    pub fn remember(&mut self, event: Event, now: Instant) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back((now, event));
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|(at, _)| now - *at < ROUND_TRIP);
    }

    /// The connection that a publish excluded. No frame carries it.
    pub fn take_exclusion(&mut self, event: &Event) -> Option<SocketId> {
        let index = self.0.iter().position(|(_, sent)| is_like(sent, event) && sent.data == event.data)?;
        self.0.remove(index)?.1.except
    }

    /// Whether this is our own viewer's client event, heard on another user's socket. An upstream may have written
    /// its data anew, so that is not compared.
    pub fn is_echo(&self, event: &Event) -> bool {
        event.user_id.is_some() && self.0.iter().any(|(_, sent)| is_like(sent, event))
    }
}

fn is_like(a: &Event, b: &Event) -> bool {
    a.channel == b.channel && a.name == b.name && a.user_id == b.user_id
}
