//! What the queues need to know of those whom they deliver to.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tabwire_common::clock::Time;

use super::delivery::{Attempt, Delivery};
use crate::error::{Reply, Result};

/// The receivers of one kind, each with its queue: an app's endpoints, or the push services.
pub trait Receivers: Send + Sync {
    /// Every node asks this whenever something may have changed.
    fn survey(&self) -> Reply<'_, Vec<Schedule>>;

    /// The names of their delivery logs.
    fn logs(&self) -> Reply<'_, Vec<String>>;

    /// How many requests a queue may have in flight. Zero if its receiver is deleted, disabled or turned off.
    fn max_in_flight<'a>(&'a self, queue: &'a str) -> Reply<'a, usize>;

    /// After an error the delivery stays due, and is handed over again.
    fn deliver(self: Arc<Self>, queue: String, delivery: Delivery) -> BoxFuture<'static, Result<Report>>;

    /// Writes attempts to the store, with all that follows from them. Gives how long the queue should then rest.
    fn settle<'a>(&'a self, queue: &'a str, attempts: &'a [Attempt]) -> Reply<'a, Duration>;
}

pub struct Schedule {
    pub queue: String,
    /// When it next needs looking at.
    pub next: Option<Time>,
}

/// What came of handling a delivery.
#[derive(Default)]
pub struct Report {
    /// `None` if there is nothing to write back.
    pub attempt: Option<Attempt>,
    /// How long the receiver asked to be left alone.
    pub pause: Duration,
}
