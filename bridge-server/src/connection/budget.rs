//! How much of its app one client's connection may use, whether it carries one stream or thousands.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tabwire_protocol::channel::ChannelName;
use tokio::sync::Semaphore;

use super::Rate;
use crate::{
    config::Limits,
    refusal::{Cause, Refusal, Result},
};

/// The most requests to the auth endpoint that one connection may have under way.
const AUTH_REQUESTS: usize = 32;
/// A connection may be on this fraction of `limits.channels`.
const SHARE_OF_CHANNELS: usize = 10;

/// Its clones are one budget. The responses on one HTTP/2 connection are each a [`super::Connection`], and share one.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Spent>>);

#[derive(Default)]
struct Spent {
    streams: u32,
    subscriptions: u32,
    /// The different channels of all its streams.
    channels: u32,
    /// In a shared budget, how many of its connections are on each of those. A lone connection's shard knows.
    sharers: Option<HashMap<ChannelName, u32>>,
    joins_with_webhooks: Rate,
    /// What its POSTs hold while they are under way.
    post_bytes: usize,
    /// What waits for those of its readers that have stopped.
    unread_bytes: usize,
    auth_requests: Option<Arc<Semaphore>>,
}

/// The budgets of an app's connections that carry many requests, by the number that the HTTP server gives each.
#[derive(Default)]
pub struct SharedBudgets(Mutex<HashMap<u128, Budget>>);

/// What some subscriptions would add to a connection.
pub struct Joins<'a> {
    pub subscriptions: usize,
    /// The channels that none of its streams is on.
    pub channels: Vec<&'a ChannelName>,
    /// How many may cause a webhook, because they occupy a channel or add a member.
    pub with_webhooks: usize,
}

impl Budget {
    pub fn admit(&self, joins: Joins, limits: &Limits, now: Instant) -> Result<()> {
        self.check_subscriptions(joins.subscriptions, limits)?;
        let mut spent = self.0.lock();
        let is_new = |channel: &ChannelName| spent.sharers.as_ref().is_none_or(|held| !held.contains_key(channel));
        let new = joins.channels.into_iter().filter(|channel| is_new(channel)).count();
        let share = (limits.channels / SHARE_OF_CHANNELS).max(limits.channels_per_stream);
        if new > 0 && spent.channels as usize + new > share {
            return Err(at_limit(format!("its share of limits.channels, {share}")));
        }
        let what = "joins of empty or presence channels (limits.posts_per_second)";
        let burst = limits.posts_per_second.max(share as u32);
        spent.joins_with_webhooks.take_many(joins.with_webhooks as u32, burst, limits.posts_per_second, what, now)
    }

    pub fn check_streams(&self, more: usize, limits: &Limits) -> Result<()> {
        let most = limits.streams_per_link;
        if self.0.lock().streams as usize + more > most {
            return Err(at_limit(format!("limits.streams_per_link, {most}")));
        }
        Ok(())
    }

    pub fn check_subscriptions(&self, more: usize, limits: &Limits) -> Result<()> {
        let most = limits.subscriptions_per_connection;
        if more > 0 && self.0.lock().subscriptions as usize + more > most {
            return Err(at_limit(format!("limits.subscriptions_per_connection, {most}")));
        }
        Ok(())
    }

    pub(super) fn add_stream(&self) {
        self.0.lock().streams += 1;
    }

    pub(super) fn remove_streams(&self, count: usize) {
        self.0.lock().streams -= count as u32;
    }

    /// `is_first` says that no other stream of the same [`super::Connection`] is on the channel.
    pub fn add_subscription(&self, channel: &ChannelName, is_first: bool) {
        let mut spent = self.0.lock();
        spent.subscriptions += 1;
        if is_first && spent.add_sharer(channel) {
            spent.channels += 1;
        }
    }

    pub fn remove_subscription(&self, channel: &ChannelName, was_last: bool) {
        let mut spent = self.0.lock();
        spent.subscriptions -= 1;
        if was_last && spent.remove_sharer(channel) {
            spent.channels -= 1;
        }
    }

    /// A POST can wait for as long as the connection is slow to read, so those that wait have a backlog too. It counts
    /// until the guard is dropped.
    pub fn start_post(&self, bytes: usize, limits: &Limits) -> Result<impl Sized + use<>> {
        let mut spent = self.0.lock();
        if spent.post_bytes >= limits.backlog_bytes {
            return Err(at_limit(format!("limits.backlog_bytes, {}, in POSTs under way", limits.backlog_bytes)));
        }
        spent.post_bytes += bytes;
        Ok(scopeguard::guard(self.clone(), move |budget| budget.0.lock().post_bytes -= bytes))
    }

    /// Replaces one connection's part of what is unread, and returns the whole.
    pub(super) fn replace_unread(&self, before: usize, after: usize) -> usize {
        let mut spent = self.0.lock();
        spent.unread_bytes = spent.unread_bytes - before + after;
        spent.unread_bytes
    }

    pub fn auth_requests(&self) -> Arc<Semaphore> {
        self.0.lock().auth_requests.get_or_insert_with(|| Semaphore::new(AUTH_REQUESTS).into()).clone()
    }
}

impl Spent {
    /// Returns whether it is the first.
    fn add_sharer(&mut self, channel: &ChannelName) -> bool {
        let Some(sharers) = &mut self.sharers else { return true };
        let count = sharers.entry(channel.clone()).or_default();
        *count += 1;
        *count == 1
    }

    /// Returns whether it was the last.
    fn remove_sharer(&mut self, channel: &ChannelName) -> bool {
        match self.sharers.as_mut().map(|sharers| sharers.entry(channel.clone())) {
            Some(Entry::Occupied(mut count)) if *count.get() > 1 => {
                *count.get_mut() -= 1;
                return false;
            }
            Some(Entry::Occupied(last)) => _ = last.remove(),
            _ => {}
        }
        true
    }
}

impl SharedBudgets {
    /// With no number, the request has its connection to itself.
    pub fn of(&self, connection: Option<u128>) -> Budget {
        let Some(connection) = connection else { return Budget::default() };
        let shared = || Budget(Arc::new(Mutex::new(Spent { sharers: Some(HashMap::new()), ..Spent::default() })));
        self.0.lock().entry(connection).or_insert_with(shared).clone()
    }

    /// Forgets those that are as good as new. To be called once a second.
    pub fn tick(&self, now: Instant) {
        let mut budgets = self.0.lock();
        budgets
            .retain(|_, Budget(spent)| Arc::strong_count(spent) > 1 || !spent.lock().joins_with_webhooks.is_full(now));
        let room = 2 * budgets.len();
        budgets.shrink_to(room);
    }
}

fn at_limit(limit: String) -> Refusal {
    Cause::RateLimited.because(format!("this connection is at {limit}"))
}
