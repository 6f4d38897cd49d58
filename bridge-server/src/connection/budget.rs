//! How much of its app one connection may use, whether it carries one stream or thousands.

use std::{sync::Arc, time::Instant};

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

#[derive(Default)]
pub struct Budget {
    subscriptions: u32,
    /// The different channels of all its streams.
    channels: u32,
    joins_with_webhooks: Rate,
    /// What its POSTs hold while they are under way.
    post_bytes: usize,
    auth_requests: Option<Arc<Semaphore>>,
}

/// What some subscriptions would add to a connection.
pub struct Joins {
    pub subscriptions: usize,
    /// Those to channels that none of its streams is on.
    pub channels: usize,
    /// Those that may cause a webhook, because they occupy a channel or add a member.
    pub with_webhooks: usize,
}

impl Budget {
    pub fn admit(&mut self, joins: Joins, limits: &Limits, now: Instant) -> Result<()> {
        self.check_subscriptions(joins.subscriptions, limits)?;
        let share = (limits.channels / SHARE_OF_CHANNELS).max(limits.channels_per_stream);
        if joins.channels > 0 && self.channels as usize + joins.channels > share {
            return Err(at_limit(format!("its share of limits.channels, {share}")));
        }
        let what = "joins of empty or presence channels (limits.posts_per_second)";
        let burst = limits.posts_per_second.max(share as u32);
        self.joins_with_webhooks.take_many(joins.with_webhooks as u32, burst, limits.posts_per_second, what, now)
    }

    pub fn check_subscriptions(&self, more: usize, limits: &Limits) -> Result<()> {
        let most = limits.subscriptions_per_connection;
        if more > 0 && self.subscriptions as usize + more > most {
            return Err(at_limit(format!("limits.subscriptions_per_connection, {most}")));
        }
        Ok(())
    }

    pub fn add_subscription(&mut self, is_first_on_channel: bool) {
        self.subscriptions += 1;
        self.channels += u32::from(is_first_on_channel);
    }

    pub fn remove_subscription(&mut self, was_last_on_channel: bool) {
        self.subscriptions -= 1;
        self.channels -= u32::from(was_last_on_channel);
    }

    /// A POST can wait for as long as the connection is slow to read, so those that wait have a backlog too.
    pub fn start_post(&mut self, bytes: usize, limits: &Limits) -> Result<()> {
        if self.post_bytes >= limits.backlog_bytes {
            return Err(at_limit(format!("limits.backlog_bytes, {}, in POSTs under way", limits.backlog_bytes)));
        }
        self.post_bytes += bytes;
        Ok(())
    }

    pub fn finish_post(&mut self, bytes: usize) {
        self.post_bytes -= bytes;
    }

    pub fn auth_requests(&mut self) -> Arc<Semaphore> {
        self.auth_requests.get_or_insert_with(|| Semaphore::new(AUTH_REQUESTS).into()).clone()
    }
}

fn at_limit(limit: String) -> Refusal {
    Cause::RateLimited.because(format!("this connection is at {limit}"))
}
