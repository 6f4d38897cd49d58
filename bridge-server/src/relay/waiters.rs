//! Subscribers who wait for the upstream to confirm a channel. A confirmation wakes only those of its own channel.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tabwire_protocol::channel::ChannelName;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Waiters(Mutex<HashMap<ChannelName, Arc<Notify>>>);

impl Waiters {
    /// Returns once `is_done` holds. It is asked at once, and after each [`Waiters::wake`] of the channel.
    pub async fn wait(&self, channel: &ChannelName, is_done: impl Fn() -> bool) {
        let notify = self.0.lock().entry(channel.clone()).or_default().clone();
        let notify = scopeguard::guard(notify, |notify| self.leave(channel, notify));
        loop {
            let woken = notify.notified();
            if is_done() {
                return;
            }
            woken.await;
        }
    }

    pub fn wake(&self, channel: &ChannelName) {
        if let Some(notify) = self.0.lock().get(channel) {
            notify.notify_waiters();
        }
    }

    /// The last to leave removes the channel.
    fn leave(&self, channel: &ChannelName, notify: Arc<Notify>) {
        let mut channels = self.0.lock();
        drop(notify);
        if Arc::strong_count(&channels[channel]) == 1 {
            channels.remove(channel);
        }
    }
}
