//! What the hub has seen, and the relay's owner has yet to act on.

use std::{collections::HashSet, mem};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::demand::Subscription;
use crate::model::{Key, Signal};

/// The owner takes signals as fast as it can store events, so this many wait only while the storage is stalled.
const MAX_SIGNALS: usize = 16_384;

#[derive(Default)]
pub struct Inbox {
    mail: Mutex<Mail>,
    pub has_mail: Notify,
}

#[derive(Default)]
pub struct Mail {
    /// Those whose viewers may have changed. It is a set, so a storm of viewers cannot overflow it.
    pub to_review: HashSet<Subscription>,
    pub signals: Vec<Signal>,
    pub dropped_signals: usize,
}

impl Inbox {
    /// Something has entered the census or left it.
    pub fn add_key(&self, key: &Key) {
        if let Some(subscription) = Subscription::of(key) {
            self.mail.lock().to_review.insert(subscription);
            self.has_mail.notify_one();
        }
    }

    pub fn add_signal(&self, signal: &Signal) {
        let mut mail = self.mail.lock();
        if mail.signals.len() < MAX_SIGNALS {
            mail.signals.push(signal.clone());
        } else {
            mail.dropped_signals += 1;
        }
        self.has_mail.notify_one();
    }

    pub fn take(&self) -> Mail {
        mem::take(&mut self.mail.lock())
    }
}
