//! The queue from the hub to one shard, and the back-pressure that goes the other way.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tokio::sync::Notify;

use crate::{model::UserId, transport::Packet};

/// What the log means for connections. Every shard is given the same ones, in the same order.
#[derive(Clone)]
pub enum Update {
    /// A message for the subscribers of its channel, with its `seq` if it has a place in the history.
    Channel(Arc<Packet>, Option<u64>),
    /// A message for those who have this user on their watchlist.
    Watchers(UserId, Arc<Packet>),
    Terminate {
        user: UserId,
        /// Whether to end the user's presence members too, and not only the streams that are signed in.
        with_members: bool,
    },
    /// The subscribers of these channels must be authorised again.
    Reauthorize(Vec<ChannelName>),
    /// The log goes on from here, and the records in between were not seen.
    Reset(Cursor),
}

#[derive(Default)]
pub struct Inbox {
    queue: Mutex<Queue>,
    /// Wakes the shard.
    pub has_work: Notify,
    has_room: Notify,
}

#[derive(Default)]
struct Queue {
    updates: Vec<Update>,
    bytes: usize,
    is_long: bool,
    /// The shard has long queues for sockets that would take more.
    is_congested: bool,
}

impl Inbox {
    pub(super) fn push(&self, updates: &[Update], long_queue: usize) {
        let mut queue = self.queue.lock();
        for update in updates {
            if let Update::Channel(packet, _) = update {
                queue.bytes += packet.message.size();
            }
        }
        queue.updates.extend_from_slice(updates);
        queue.is_long = queue.bytes > long_queue;
        self.has_work.notify_one();
    }

    pub fn take(&self) -> Vec<Update> {
        let mut queue = self.queue.lock();
        // Publishers go on waiting until the shard has said what these updates did to its queues.
        queue.is_congested |= mem::take(&mut queue.is_long);
        queue.bytes = 0;
        mem::take(&mut queue.updates)
    }

    pub fn set_congested(&self, is_congested: bool) {
        let was_congested = mem::replace(&mut self.queue.lock().is_congested, is_congested);
        if was_congested && !is_congested {
            self.has_room.notify_waiters();
        }
    }

    /// Waits while events are coming faster than the shard can write them. Going on would close readers that keep up.
    /// A reader that does not keep up never causes this wait.
    pub(super) async fn room(&self) {
        loop {
            let has_room = self.has_room.notified();
            if !self.is_full() {
                return;
            }
            has_room.await;
        }
    }

    fn is_full(&self) -> bool {
        let queue = self.queue.lock();
        queue.is_long || queue.is_congested
    }
}
