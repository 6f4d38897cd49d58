//! Reads one WebSocket's frames and asks the app for what they say.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tabwire_protocol::channel::ChannelName;
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{
    app::App,
    auth::Proof,
    hub::{Resume, SessionId},
    json,
    refusal::{Cause, Result},
    transport::{Wire, WireIo, pusher},
};

const PONG_TIME: Duration = Duration::from_secs(30);

pub struct Connection {
    pub app: Arc<App>,
    pub wire: Arc<Wire>,
    pub session: SessionId,
}

#[derive(Deserialize)]
struct Frame {
    event: String,
    channel: Option<ChannelName>,
    data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Subscription {
    channel: String,
    #[serde(flatten)]
    proof: Proof,
}

#[derive(Deserialize)]
struct SignIn {
    auth: Option<String>,
    user_data: String,
}

impl Frame {
    /// Some clients send it as an object, and some as a string that holds one.
    fn data<T: DeserializeOwned>(&self) -> Result<T> {
        json::parse(&format!("the data of {}", self.event), json::data_text(self.data.as_deref()))
    }
}

impl Connection {
    pub async fn run(self, activity_timeout: Duration) {
        self.read(activity_timeout).await;
        self.app.hub.with(|hub| hub.close(self.session));
        self.wire.end();
        self.wire.closed().await;
    }

    async fn read(&self, activity_timeout: Duration) {
        let limit = self.app.limits.frame_bytes;
        let config =
            WebSocketConfig::default().read_buffer_size(512).max_message_size(Some(limit)).max_frame_size(Some(limit));
        let mut socket = WebSocketStream::from_raw_socket(WireIo(self.wire.clone()), Role::Server, Some(config)).await;
        let mut is_pinged = false;
        loop {
            let patience = if is_pinged { PONG_TIME.min(activity_timeout) } else { activity_timeout };
            let heard = timeout(patience, socket.next()).await;
            let was_pinged = std::mem::replace(&mut is_pinged, heard.is_err());
            match heard {
                Err(_) if was_pinged => return pusher::refuse(&self.wire, pusher::NO_PONG, "no pong was received"),
                Err(_) => self.wire.send([pusher::ping()]),
                // Boxed, so that an idle connection does not carry the room that a subscription needs.
                Ok(Some(Ok(Message::Text(text)))) => Box::pin(self.answer(&text)).await,
                Ok(Some(Ok(Message::Binary(_)))) => self.wire.send([pusher::error(None, "frames must be text")]),
                Ok(Some(Ok(_))) => {}
                Ok(Some(Err(Error::Capacity(_)))) => {
                    let reason = format!("the message is larger than limits.frame_bytes, {limit}");
                    return pusher::refuse(&self.wire, pusher::TOO_LARGE, &reason);
                }
                Ok(Some(Err(_)) | None) => return,
            }
        }
    }

    async fn answer(&self, text: &str) {
        if let Err(refusal) = self.act(text).await {
            let code = (refusal.cause == Cause::RateLimited).then_some(pusher::RATE_LIMITED);
            self.wire.send([pusher::error(code, &refusal.message)]);
        }
    }

    async fn act(&self, text: &str) -> Result<()> {
        let Self { app, wire, session } = self;
        let frame: Frame = json::parse("the frame", text)?;
        let throttle = || app.hub.with(|hub| hub.throttle(*session, Instant::now()));
        match frame.event.as_str() {
            "pusher:ping" => wire.send([pusher::pong()]),
            "pusher:pong" => {}
            "pusher:subscribe" => {
                let Subscription { channel, proof } = frame.data()?;
                let subscribed = async {
                    throttle()?;
                    let grant = app.signer.grant(session.socket, channel.parse()?, &proof)?;
                    app.subscribe(*session, grant, Resume::Fresh).await
                };
                subscribed.await.inspect_err(|refusal| wire.send([pusher::subscription_error(&channel, refusal)]))?;
            }
            "pusher:unsubscribe" => {
                let channel = frame.data::<Subscription>()?.channel.parse()?;
                app.hub.with(|hub| hub.unsubscribe(*session, &channel))?;
            }
            "pusher:signin" => {
                let SignIn { auth, user_data } = throttle().and_then(|()| frame.data())?;
                app.sign_in(*session, &auth.unwrap_or_default(), &user_data)?;
            }
            name => {
                let unknown =
                    || Cause::BadRequest.because(format!("{name:?} is not a protocol event, and has no channel"));
                app.client_event(*session, frame.channel.clone().ok_or_else(unknown)?, name, frame.data.as_deref())?;
            }
        }
        Ok(())
    }
}
