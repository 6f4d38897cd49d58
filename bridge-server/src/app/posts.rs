//! The POSTs that act on an open stream or link. They are carried out on the node that holds it.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Client, Commands, CurrentSettings, links::Links, peers::Request};
use crate::{
    auth::Viewer,
    connection::Command,
    diagnosis::{AppRefusals, Subject},
    json,
    log::Log,
    model::{NodeId, SocketId, Token},
    refusal::{Cause, Refusal, Result},
    shard::{Handle, Shards, StreamHandle},
    transport::memory::Charge,
};

/// A larger POST goes to another node only after that node has accepted its token.
const UNPROVEN_BYTES: usize = 8 << 10;
const MAX_FRAMES: usize = 100;
/// About what a POST holds beside its body.
const POST_OVERHEAD: usize = 2 << 10;

pub struct Posts {
    pub(super) node: NodeId,
    pub(super) settings: CurrentSettings,
    pub(super) log: Arc<dyn Log>,
    pub(super) shards: Arc<Shards>,
    pub(super) commands: Arc<Commands>,
    pub(super) links: Links,
    pub(super) refusals: AppRefusals,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Subscribe,
    Unsubscribe,
    Publish,
    Signin,
    Send,
    Link,
}

#[derive(Serialize, Deserialize)]
pub struct Post {
    pub action: Action,
    pub viewer: Viewer,
    pub body: String,
}

#[derive(Deserialize)]
struct Addressed {
    #[serde(alias = "secret")]
    token: String,
}

#[derive(Deserialize)]
struct Frames {
    frames: Vec<String>,
}

impl Post {
    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        json::parse("the body", &self.body)
    }

    /// A small POST that needs the same token, and changes nothing.
    fn probe(&self, token: &Token) -> Self {
        let (action, body) = match self.action {
            Action::Link => (Action::Link, json!({ "secret": token.expose() })),
            _ => (Action::Unsubscribe, json!({ "token": token.expose(), "channel": SocketId::generate() })),
        };
        Self { action, viewer: Viewer::default(), body: body.to_string() }
    }
}

impl Posts {
    /// A refusal is recorded, on the node that made it.
    pub async fn post(self: Arc<Self>, post: Post) -> Result<Value> {
        let token = post.read().and_then(|Addressed { token }| token.parse::<Token>());
        let token = token.map_err(|refusal| self.recorded(refusal))?;
        if token.node != self.node {
            return self.forward(&token, &post).await;
        }
        // It runs to its end even if the request is dropped.
        let outcome = tokio::spawn(async move { self.carry_out(&token, post).await }).await;
        outcome.unwrap_or_else(|_| Err(Cause::Unavailable.because("the request was interrupted")))
    }

    async fn forward(&self, token: &Token, post: &Post) -> Result<Value> {
        // Escapes and the viewer's headers add to the body, but a large body is not even worth encoding yet.
        if post.body.len() > UNPROVEN_BYTES || json::write(post).len() > UNPROVEN_BYTES {
            self.ask_holder(token, &post.probe(token)).await?;
        }
        self.ask_holder(token, post).await
    }

    async fn ask_holder(&self, token: &Token, post: &Post) -> Result<Value> {
        let request = json::write(&Request::Post(post));
        let answer = self.log.call(token.node, request).await.and_then(|answer| answer.ok_or_else(Token::gone));
        let answer = answer.map_err(|refusal| self.recorded(refusal))?;
        serde_json::from_str(&answer).map_err(|_| Cause::Unavailable.because("another node's answer is unreadable"))?
    }

    async fn carry_out(&self, token: &Token, post: Post) -> Result<Value> {
        if post.action == Action::Link {
            return self.post_to_link(token, post).await.map_err(|refusal| self.recorded(refusal));
        }
        let stream = self.shards.stream_of(token).map_err(|refusal| self.recorded(refusal))?;
        let refuse = |command: Option<&Command>, refusal: Refusal| {
            self.commands.record_refusal(&stream, command, &refusal);
            refusal
        };
        let _counted = self.count_post(&stream.connection, &post).map_err(|refusal| refuse(None, refusal))?;
        let command = match post.action {
            Action::Subscribe => post.read().map(Command::Subscribe),
            Action::Unsubscribe => post.read().map(Command::Unsubscribe),
            Action::Publish => post.read().map(Command::Publish),
            Action::Signin => post.read().map(Command::SignIn),
            Action::Send | Action::Link => {
                return self.post_frames(&stream, &post).await.map_err(|refusal| refuse(None, refusal));
            }
        };
        let command = command.map_err(|refusal| refuse(None, refusal))?;
        let outcome = self.post_command(&stream, &command, &post.viewer).await;
        outcome.map_err(|refusal| refuse(Some(&command), refusal))
    }

    async fn post_to_link(&self, token: &Token, post: Post) -> Result<Value> {
        let link = self.shards.link_of(token)?;
        let _counted = self.count_post(&link, &post)?;
        let changes = post.read()?;
        drop(post.body);
        Ok(json!(self.links.change(&link, changes, &post.viewer).await?))
    }

    async fn post_command(&self, stream: &StreamHandle, command: &Command, viewer: &Viewer) -> Result<Value> {
        self.commands.throttle(stream)?;
        self.commands.run(stream, command, Some(viewer)).await?;
        // Where a replay has no ids, the answer is how a client knows that it is over.
        let has_cursors = stream.lock()?.stream(stream.id).format.has_channel_cursors();
        if matches!(command, Command::Subscribe(_) | Command::SignIn(_)) && !has_cursors {
            stream.caught_up().await;
        }
        Ok(json!({}))
    }

    async fn post_frames(&self, stream: &StreamHandle, post: &Post) -> Result<Value> {
        let Frames { frames } = post.read()?;
        let limit = self.settings.load().limits.frame_bytes;
        if frames.len() > MAX_FRAMES {
            return Err(Cause::BadRequest.because(format!("a POST may hold {MAX_FRAMES} frames at most")));
        }
        for frame in &frames {
            if frame.len() > limit {
                return Err(Command::too_large(limit));
            }
            self.commands.answer_frame(stream, frame, Client::Other).await;
        }
        Ok(json!({}))
    }

    /// The POST counts against its connection, and the node's memory, until the guard is dropped.
    fn count_post(&self, connection: &Handle, post: &Post) -> Result<impl Sized + use<>> {
        let bytes = post.body.len() + POST_OVERHEAD;
        let counted = connection.lock()?.connection().budget.start_post(bytes, &self.settings.load().limits)?;
        Ok((counted, Charge::new(bytes)))
    }

    fn recorded(&self, refusal: Refusal) -> Refusal {
        self.refusals.record(&refusal, Subject::default());
        refusal
    }
}
