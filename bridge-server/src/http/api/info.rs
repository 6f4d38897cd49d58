//! The `info` parameter: what a caller asks to be told about a channel or a publish.

use serde_json::{Map, Value};
use tabwire_protocol::channel::ChannelName;

use crate::{
    census::Census,
    refusal::{Cause, Result},
};

#[derive(Clone, Copy, Default)]
pub struct Info {
    pub user_count: bool,
    pub subscription_count: bool,
    pub cache: bool,
    pub cursor: bool,
}

impl Info {
    pub fn parse(list: &str) -> Result<Self> {
        let mut info = Self::default();
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match name {
                "user_count" => info.user_count = true,
                "subscription_count" => info.subscription_count = true,
                "cache" => info.cache = true,
                "cursor" => info.cursor = true,
                _ => {
                    let known = "user_count, subscription_count, cache or cursor";
                    return Err(Cause::BadRequest.because(format!("info has {name:?}; use {known}")));
                }
            }
        }
        Ok(info)
    }

    /// The `info` of a question about channels.
    pub fn of_query(list: &str) -> Result<Self> {
        match Self::parse(list)? {
            Self { cursor: true, .. } => {
                Err(Cause::BadRequest.because("info=cursor is for a publish; use GET /apps/{id}/cursor"))
            }
            info => Ok(info),
        }
    }

    pub fn is_only_cursor(self) -> bool {
        self.cursor && !self.user_count && !self.subscription_count
    }

    /// The counts that were asked for and apply to the channel.
    pub fn counts(self, census: &Census, channel: &ChannelName) -> Map<String, Value> {
        let mut counts = Map::new();
        if self.user_count && channel.is_presence() {
            counts.insert("user_count".into(), census.member_count(channel).into());
        }
        if self.subscription_count {
            counts.insert("subscription_count".into(), census.subscribers(channel).into());
        }
        counts
    }
}
