//! What the tasks and routes of one app's outbox share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tabwire_common::clock::{Clock, Time};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    delivery::{Attempt, Outcome},
    store::{Enqueued, Store},
};
use crate::{
    config::Config,
    error::Result,
    http::sender::{Message, Sender},
    live::Live,
};

pub struct Queues {
    /// The app's id.
    pub app: String,
    pub store: Box<dyn Store>,
    pub stopping: CancellationToken,
    /// Wakes the dispatcher when a queue that has no courier may have work.
    pub new_work: Notify,
    /// Wakes the courier of each queue that this node is delivering.
    pub couriers: Mutex<HashMap<String, Arc<Notify>>>,
    /// Wakes the upkeep when a log has grown.
    pub logged: Notify,
    /// Wakes the upkeep when a write has failed.
    pub faulted: Notify,
    fault: Mutex<Option<Fault>>,
    config: Live<Config>,
    clock: Clock,
    sender: Arc<dyn Sender>,
}

/// Why the last write failed.
#[derive(Clone)]
pub struct Fault {
    pub message: String,
    pub is_full: bool,
}

/// An attempt, with what its answer asked of the next one.
pub struct Sent {
    pub attempt: Attempt,
    pub retry_after: Option<Duration>,
}

impl Queues {
    pub fn new(app: &str, store: Box<dyn Store>, config: Live<Config>, clock: Clock, sender: Arc<dyn Sender>) -> Self {
        Self {
            app: app.to_owned(),
            store,
            stopping: CancellationToken::new(),
            new_work: Notify::new(),
            couriers: Mutex::default(),
            logged: Notify::new(),
            faulted: Notify::new(),
            fault: Mutex::default(),
            config,
            clock,
            sender,
        }
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.lock().clone()
    }

    /// Remembers whether a write worked, for the readiness check.
    pub fn note_write<T>(&self, written: Result<T>) -> Result<T> {
        let fault = written.as_ref().err().map(|error| Fault { message: error.to_string(), is_full: error.is_full() });
        *self.fault.lock() = fault;
        written.inspect_err(|_| self.faulted.notify_one())
    }

    /// Notes a write of entries and wakes their queues. Gives the queue of each route that was refused.
    pub fn note_entries(&self, written: Result<Enqueued>) -> Result<Vec<String>> {
        let Enqueued { changed, refused, .. } = self.note_write(written)?;
        changed.iter().for_each(|queue| self.wake(queue));
        Ok(refused)
    }

    pub fn wake(&self, queue: &str) {
        match self.couriers.lock().get(queue) {
            Some(courier) => courier.notify_one(),
            None => self.new_work.notify_one(),
        }
    }

    /// Sends a message once. The outcome is `Delivered` or `Failed`: whether to retry is the caller's decision.
    pub async fn send(&self, mut attempt: Attempt, url: Url, message: Message, timeout: Duration) -> Sent {
        let mut retry_after = None;
        match self.sender.send(url, message, timeout).await {
            Ok(response) => {
                attempt.status = Some(response.status);
                attempt.error = refusal(response.status);
                attempt.response = response.excerpt;
                retry_after = response.retry_after;
            }
            Err(error) => attempt.error = Some(error),
        }
        if attempt.error.is_none() {
            attempt.outcome = Outcome::Delivered;
        }
        attempt.duration_ms = self.now().since(attempt.time).as_millis() as u64;
        Sent { attempt, retry_after }
    }
}

fn refusal(status: u16) -> Option<String> {
    match status {
        200..300 => None,
        300..400 => Some(format!("answered {status}, and redirects are not followed")),
        _ => Some(format!("answered {status}")),
    }
}
