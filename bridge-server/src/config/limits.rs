//! The `[limits]` table, and the checks that more than one place makes.

use serde::Deserialize;

use crate::refusal::{Cause, Result};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: usize,
    pub app_connections: usize,
    pub channels: usize,
    pub channels_per_stream: usize,
    pub streams_per_link: usize,
    pub event_bytes: usize,
    pub body_bytes: usize,
    pub frame_bytes: usize,
    pub url_bytes: usize,
    pub posts_per_second: u32,
    pub request_seconds: u64,
    pub backlog_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 50_000,
            app_connections: 50_000,
            channels: 100_000,
            channels_per_stream: 100,
            streams_per_link: 2000,
            event_bytes: 10_240,
            body_bytes: 1 << 20,
            frame_bytes: 64 << 10,
            url_bytes: 16 << 10,
            posts_per_second: 200,
            request_seconds: 10,
            backlog_bytes: 4 << 20,
        }
    }
}

impl Limits {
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
