//! What a client asks of its open stream, by a WebSocket frame or by a POST.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tabwire_protocol::channel::ChannelName;

use crate::{
    auth::Proof,
    json,
    refusal::{Cause, Refusal, Result},
};

pub enum Command {
    Subscribe(Subscribe),
    Unsubscribe(Unsubscribe),
    SignIn(SignIn),
    Publish(Publish),
    Ping,
    Pong,
}

#[derive(Deserialize)]
pub struct Subscribe {
    /// Unchecked, so that a refusal can repeat it.
    pub channel: String,
    #[serde(flatten)]
    pub proof: Proof,
    pub last_event_id: Option<String>,
}

#[derive(Deserialize)]
pub struct Unsubscribe {
    pub channel: ChannelName,
}

#[derive(Deserialize)]
pub struct SignIn {
    pub auth: Option<String>,
    pub user_data: String,
    pub last_event_id: Option<String>,
}

/// A client event.
#[derive(Deserialize)]
pub struct Publish {
    pub channel: ChannelName,
    pub event: String,
    pub data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Frame {
    event: String,
    channel: Option<ChannelName>,
    data: Option<Box<RawValue>>,
}

impl Command {
    pub fn from_frame(text: &str) -> Result<Self> {
        let frame: Frame = json::parse("the frame", text)?;
        match frame.event.as_str() {
            "pusher:ping" => Ok(Self::Ping),
            "pusher:pong" => Ok(Self::Pong),
            "pusher:subscribe" => frame.data().map(Self::Subscribe),
            "pusher:unsubscribe" => frame.data().map(Self::Unsubscribe),
            "pusher:signin" => frame.data().map(Self::SignIn),
            name => {
                let unknown = format!("{name:?} is not a protocol event, and has no channel");
                let channel = frame.channel.ok_or_else(|| Cause::BadRequest.because(unknown))?;
                Ok(Self::Publish(Publish { channel, event: frame.event, data: frame.data }))
            }
        }
    }

    /// The refusal of a frame that is above its limit.
    pub fn too_large(limit: usize) -> Refusal {
        Cause::TooLarge.because(format!("the message is larger than limits.frame_bytes, {limit}"))
    }

    pub fn channel(&self) -> Option<&str> {
        match self {
            Self::Subscribe(Subscribe { channel, .. }) => Some(channel),
            Self::Unsubscribe(Unsubscribe { channel }) | Self::Publish(Publish { channel, .. }) => Some(channel),
            _ => None,
        }
    }

    /// The JSON that says who the client says it is.
    pub fn identity(&self) -> Option<&str> {
        match self {
            Self::Subscribe(subscribe) => subscribe.proof.channel_data.as_deref(),
            Self::SignIn(sign_in) => Some(&sign_in.user_data),
            _ => None,
        }
    }
}

impl Frame {
    /// Some clients send it as an object, and some as a string that holds one.
    fn data<T: DeserializeOwned>(&self) -> Result<T> {
        json::parse(&format!("the data of {}", self.event), json::data_text(self.data.as_deref()))
    }
}
