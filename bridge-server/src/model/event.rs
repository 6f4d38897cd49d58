//! What is published on a channel.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tabwire_protocol::channel::ChannelName;

use crate::{
    model::SocketId,
    refusal::{Cause, Result},
};

const MAX_NAME_LENGTH: usize = 200;
const RESERVED: [&str; 3] = ["pusher:", "pusher_internal:", "tabwire:"];

/// An application or client event. Cheap to clone. Its JSON is part of the format stored in Redis.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub channel: ChannelName,
    pub name: Arc<str>,
    pub data: Arc<str>,
    /// The one connection that does not receive it live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub except: Option<SocketId>,
    /// The member who sent a client event on a presence channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_id: Option<Arc<str>>,
}

impl Event {
    /// Checks an event from outside.
    pub fn parse(channel: ChannelName, name: &str, data: Arc<str>, max_bytes: usize) -> Result<Self> {
        let bad_name = |rule: &str| Err(Cause::BadRequest.because(format!("an event name {rule}")));
        if name.is_empty() || name.chars().count() > MAX_NAME_LENGTH {
            return bad_name(&format!("must have 1 to {MAX_NAME_LENGTH} characters"));
        }
        if name.contains(['\r', '\n', '\0']) {
            return bad_name("cannot hold CR, LF or NUL");
        }
        if let Some(prefix) = RESERVED.iter().find(|prefix| name.starts_with(**prefix)) {
            return bad_name(&format!("cannot start with {prefix}, which is reserved"));
        }
        if data.len() > max_bytes {
            let size = data.len();
            return Err(Cause::TooLarge.because(format!("data has {size} bytes; limits.event_bytes is {max_bytes}")));
        }
        Ok(Self::new(channel, name, data))
    }

    pub fn new(channel: ChannelName, name: impl Into<Arc<str>>, data: impl Into<Arc<str>>) -> Self {
        Self { channel, name: name.into(), data: data.into(), except: None, user_id: None }
    }

    /// What it counts against a budget of bytes, with an allowance for its bookkeeping.
    pub fn size(&self) -> usize {
        self.channel.len() + self.name.len() + self.data.len() + 64
    }
}
