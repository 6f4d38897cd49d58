//! The POSTs that act on an open stream or link. They are carried out on the node that holds it.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tabwire_protocol::channel::ChannelName;
use tokio::sync::mpsc;

use super::{App, uninterrupted};
use crate::{
    auth::{Grant, Proof, Viewer},
    hub::{Resume, SessionId},
    ids::Token,
    json,
    log::Call,
    refusal::{Cause, Result},
};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Subscribe,
    Unsubscribe,
    Publish,
    Signin,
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
struct Subscription {
    channel: ChannelName,
    #[serde(flatten)]
    proof: Proof,
    last_event_id: Option<String>,
}

#[derive(Deserialize)]
struct ClientEvent {
    channel: ChannelName,
    event: String,
    data: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct SignIn {
    auth: Option<String>,
    user_data: String,
    last_event_id: Option<String>,
}

impl Post {
    fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::parse("the body", &self.body)
    }
}

impl App {
    pub async fn post(self: Arc<Self>, post: Post) -> Result<Value> {
        let token: Token = post.read::<Addressed>()?.token.parse()?;
        match (token.node != self.node).then_some(&self.log) {
            Some(cluster) => {
                let answer = cluster.call(token.node, json::write(&post)).await?.ok_or_else(Token::gone)?;
                serde_json::from_str(&answer).map_err(|_| Cause::Unavailable.because("another node sent nonsense"))?
            }
            None => uninterrupted(async move { self.carry_out(token, post).await }).await,
        }
    }

    pub(super) async fn answer_calls(self: Arc<Self>, mut calls: mpsc::Receiver<Call>) {
        while let Some(Call { request, reply }) = calls.recv().await {
            let app = self.clone();
            let answer = async move { app.post(json::parse("a forwarded POST", request)?).await };
            tokio::spawn(async move { reply.send(json::write(&answer.await)) });
        }
    }

    async fn carry_out(self: &Arc<Self>, token: Token, post: Post) -> Result<Value> {
        let session = || {
            self.hub.with(|hub| hub.authenticate(&token).and_then(|id| hub.throttle(id, Instant::now()).map(|()| id)))
        };
        match post.action {
            Action::Link => return Ok(json!(self.change_link(token, post.read()?, &post.viewer).await?)),
            Action::Subscribe => self.post_subscribe(session()?, post.read()?, &post.viewer).await?,
            Action::Signin => self.post_signin(session()?, post.read()?).await?,
            Action::Unsubscribe => {
                let (session, Subscription { channel, .. }) = (session()?, post.read()?);
                self.hub.with(|hub| hub.unsubscribe(session, &channel))?;
            }
            Action::Publish => {
                let (session, ClientEvent { channel, event, data }) = (session()?, post.read()?);
                self.client_event(session, channel, &event, data.as_deref())?;
            }
        }
        Ok(json!({}))
    }

    async fn post_subscribe(&self, session: SessionId, subscription: Subscription, viewer: &Viewer) -> Result<()> {
        let Subscription { channel, proof, last_event_id } = subscription;
        let grant = match proof.auth {
            Some(_) => self.signer.grant(session.socket, channel, &proof)?,
            None => self.authorise(viewer, session.socket, channel).await?,
        };
        self.subscribe(session, grant, Resume::parse(last_event_id.as_deref())).await
    }

    /// pusher-js subscribes to its user's channel by itself. For a stream it is done here.
    async fn post_signin(&self, session: SessionId, SignIn { auth, user_data, last_event_id }: SignIn) -> Result<()> {
        let user = self.sign_in(session, &auth.unwrap_or_default(), &user_data)?;
        let grant = Grant { channel: user.channel, member: None };
        self.subscribe(session, grant, Resume::parse(last_event_id.as_deref())).await
    }
}
