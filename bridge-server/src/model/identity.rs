//! The identities that an app server signs: a presence member and a signed-in user.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tabwire_protocol::channel::ChannelName;

use crate::{
    json,
    refusal::{Cause, Result},
};

const MAX_ID_LENGTH: usize = 128;
const MAX_MEMBER_BYTES: usize = 1024;

pub type UserId = Arc<str>;

/// A member's `user_info`, exactly as the app server wrote it.
pub type Info = Option<Arc<RawValue>>;

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub id: UserId,
    pub info: Info,
}

#[derive(Clone, Debug)]
pub struct User {
    pub member: Member,
    /// Carries the server's events for this user.
    pub channel: ChannelName,
    pub watchlist: Vec<UserId>,
    /// The signed JSON, which the answer to a sign-in repeats.
    pub data: Arc<str>,
}

#[derive(Deserialize)]
struct Id(#[serde(deserialize_with = "json::text_or_number")] String);

impl Member {
    pub fn parse(channel_data: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct ChannelData {
            user_id: Id,
            user_info: Info,
        }
        check_size("channel_data", channel_data)?;
        let ChannelData { user_id, user_info } = json::parse("channel_data", channel_data)?;
        Self::new(user_id.0, user_info)
    }

    fn new(id: String, info: Info) -> Result<Self> {
        if !(1..=MAX_ID_LENGTH).contains(&id.chars().count()) {
            return Err(Cause::BadRequest.because(format!("a user's id must have 1 to {MAX_ID_LENGTH} characters")));
        }
        Ok(Self { id: id.into(), info })
    }
}

impl User {
    pub fn parse(user_data: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct UserData {
            id: String,
            user_info: Info,
            watchlist: Option<Vec<Id>>,
        }
        let UserData { id, user_info, watchlist } = json::parse("user_data", user_data)?;
        check_size("user_info", user_info.as_deref().map_or("", RawValue::get))?;
        let member = Member::new(id, user_info)?;
        let watchlist = watchlist.into_iter().flatten().map(|id| id.0.into()).collect();
        Ok(Self { channel: ChannelName::of_user(&member.id)?, member, watchlist, data: user_data.into() })
    }
}

fn check_size(what: &str, json: &str) -> Result<()> {
    match json.len() {
        0..=MAX_MEMBER_BYTES => Ok(()),
        size => Err(Cause::TooLarge.because(format!("{what} has {size} bytes; the limit is {MAX_MEMBER_BYTES}"))),
    }
}
