//! The `[limits]` table, and the checks that more than one place makes.

use serde::{Deserialize, Serialize};

use super::check::in_range;
use crate::refusal::{Cause, Result};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: usize,
    pub app_connections: usize,
    pub channels: usize,
    pub channels_per_stream: usize,
    pub streams_per_link: usize,
    pub subscriptions_per_connection: usize,
    pub auth_requests: usize,
    pub event_bytes: usize,
    pub body_bytes: usize,
    pub frame_bytes: usize,
    pub url_bytes: usize,
    pub posts_per_second: u32,
    pub request_seconds: u64,
    pub backlog_bytes: usize,
    pub buffer_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 50_000,
            app_connections: 50_000,
            channels: 100_000,
            channels_per_stream: 100,
            streams_per_link: 2000,
            subscriptions_per_connection: 20_000,
            auth_requests: 256,
            event_bytes: 10_240,
            body_bytes: 1 << 20,
            frame_bytes: 64 << 10,
            url_bytes: 16 << 10,
            posts_per_second: 200,
            request_seconds: 10,
            backlog_bytes: 4 << 20,
            buffer_bytes: 128 << 20,
        }
    }
}

impl Limits {
    /// The keys that an app cannot override.
    pub const NODE_WIDE: &[&str] = &["connections", "url_bytes", "request_seconds", "buffer_bytes"];

    /// Names the first key that is out of range.
    pub(super) fn check(&self) -> Result<(), String> {
        const MANY: usize = u32::MAX as usize;
        in_range("limits.connections", self.connections, 1..=MANY)?;
        in_range("limits.app_connections", self.app_connections, 1..=MANY)?;
        in_range("limits.channels", self.channels, 1..=MANY)?;
        in_range("limits.channels_per_stream", self.channels_per_stream, 1..=10_000)?;
        in_range("limits.streams_per_link", self.streams_per_link, 1..=100_000)?;
        in_range("limits.subscriptions_per_connection", self.subscriptions_per_connection, 1..=1_000_000)?;
        in_range("limits.auth_requests", self.auth_requests, 1..=100_000)?;
        in_range("limits.buffer_bytes", self.buffer_bytes, 4 << 20..=1 << 40)?;
        in_range("limits.event_bytes", self.event_bytes, 1..=1 << 20)?;
        in_range("limits.body_bytes", self.body_bytes, 1..=64 << 20)?;
        in_range("limits.frame_bytes", self.frame_bytes, 1..=MANY)?;
        in_range("limits.url_bytes", self.url_bytes, 1..=65_000)?;
        in_range("limits.posts_per_second", self.posts_per_second, 1..=1_000_000)?;
        in_range("limits.request_seconds", self.request_seconds, 1..=86_400)?;
        in_range("limits.backlog_bytes", self.backlog_bytes, 2 * self.event_bytes..=MANY)
    }

    /// Whether an app with so many streams, or so many links, may open one more.
    pub fn check_app_connections(&self, open: usize) -> Result<()> {
        match self.app_connections {
            limit if open >= limit => {
                Err(Cause::RateLimited.because(format!("the app is at limits.app_connections, {limit}")))
            }
            _ => Ok(()),
        }
    }

    pub fn check_url(&self, url: &str) -> Result<()> {
        match self.url_bytes {
            limit if url.len() > limit => {
                Err(Cause::UriTooLong.because(format!("the URL has {} bytes; limits.url_bytes is {limit}", url.len())))
            }
            _ => Ok(()),
        }
    }

    pub fn check_channels_per_stream(&self, count: usize) -> Result<()> {
        match self.channels_per_stream {
            limit if count > limit => {
                Err(Cause::BadRequest.because(format!("{count} channels; limits.channels_per_stream is {limit}")))
            }
            _ => Ok(()),
        }
    }
}
