//! Requests from one node to others: a POST that reached a node which does not hold its stream, or a question to all.
//!
//! They go by Pub/Sub, because they carry tokens and cookies, and Redis stores nothing that is published.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use redis::{RedisResult, aio::ConnectionLike};
use serde::{Deserialize, Serialize};
use tabwire_redis::{Keyspace, Notification, Session, Subscription, TIMEOUT};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};

use super::{away, entries};
use crate::{
    json,
    log::{Answers, Call},
    model::NodeId,
    refusal::{Cause, Result},
};

/// Long enough for the other node to ask an auth endpoint and replay a history.
const ANSWER_TIME: Duration = Duration::from_secs(20);
/// The bytes of one app's requests that may be unanswered. Redis cuts off a listener that is 32 MB behind.
const BUDGET: usize = 4 << 20;
/// What the smallest request counts as, which bounds their number too.
const LEAST_COST: usize = 8 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Packet {
    Request { id: u64, from: NodeId, body: String },
    Answer { id: u64, body: String },
}

pub struct Calls {
    keyspace: Keyspace,
    node: NodeId,
    incoming: mpsc::Sender<Call>,
    waiting: Mutex<HashMap<u64, mpsc::UnboundedSender<String>>>,
    budget: Semaphore,
}

pub struct Inbox {
    to_this_node: Subscription,
    to_all: Subscription,
}

impl Calls {
    pub fn new(keyspace: Keyspace, node: NodeId, incoming: mpsc::Sender<Call>) -> Self {
        Self { keyspace, node, incoming, waiting: Mutex::default(), budget: Semaphore::new(BUDGET) }
    }

    pub async fn listen(&self, session: &Session) -> RedisResult<Inbox> {
        let (to_this_node, to_all) =
            tokio::try_join!(session.subscribe(self.address(self.node)), session.subscribe(self.address_of_all()))?;
        Ok(Inbox { to_this_node, to_all })
    }

    pub async fn call(&self, node: NodeId, request: String) -> Result<Option<String>> {
        let Answers { asked, mut answers } = self.ask(self.address(node), request, ANSWER_TIME).await?;
        if asked == 0 && !self.is_listed(node).await? {
            return Ok(None);
        }
        answers.pop().map(Some).ok_or_else(|| Cause::Unavailable.because("the stream's node did not answer"))
    }

    pub async fn call_all(&self, request: String) -> Result<Answers> {
        self.ask(self.address_of_all(), request, TIMEOUT).await
    }

    /// Returns when the session has ended.
    pub async fn serve(&self, mut inbox: Inbox) {
        loop {
            let notification = tokio::select! {
                notification = inbox.to_this_node.next() => notification,
                notification = inbox.to_all.next() => notification,
            };
            match notification {
                Some(Notification::Message(packet)) => self.receive(&packet).await,
                Some(Notification::Missed) => tracing::warn!("dropped calls from other nodes, which came too fast"),
                None => return,
            }
        }
    }

    async fn ask(&self, address: String, body: String, patience: Duration) -> Result<Answers> {
        let id = rand::random();
        let packet = json::write(&Packet::Request { id, from: self.node, body });
        let cost = packet.len().clamp(LEAST_COST, BUDGET) as u32;
        let Ok(Ok(_permit)) = timeout(TIMEOUT, self.budget.acquire_many(cost)).await else {
            return Err(Cause::Unavailable.because("too many requests are on their way to other nodes"));
        };
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.waiting.lock().insert(id, sender);
        scopeguard::defer! { self.waiting.lock().remove(&id); }

        let asked = publish(self.keyspace.clone(), address, packet).await.map_err(away)?;
        let deadline = Instant::now() + patience;
        let mut answers = Vec::new();
        while answers.len() < asked
            && let Ok(Some(answer)) = timeout_at(deadline, receiver.recv()).await
        {
            answers.push(answer);
        }
        Ok(Answers { asked, answers })
    }

    async fn receive(&self, packet: &[u8]) {
        match entries::parse(packet) {
            Some(Packet::Answer { id, body }) => {
                if let Some(caller) = self.waiting.lock().get(&id) {
                    caller.send(body).ok();
                }
            }
            Some(Packet::Request { id, from, body }) => {
                let (reply, answer) = oneshot::channel();
                self.incoming.send(Call { request: body, reply }).await.ok();
                let keyspace = self.keyspace.clone();
                let caller = self.address(from);
                tokio::spawn(async move {
                    if let Ok(body) = answer.await {
                        publish(keyspace, caller, json::write(&Packet::Answer { id, body })).await.ok();
                    }
                });
            }
            None => {}
        }
    }

    /// A node that is listed but does not listen may only be reconnecting, so its streams are not known to be gone.
    async fn is_listed(&self, node: NodeId) -> Result<bool> {
        let mut score = redis::cmd("ZSCORE");
        score.arg((self.keyspace.key("nodes"), node.0));
        let deadline: Option<f64> = score.query_async(&mut self.keyspace.clone()).await.map_err(away)?;
        Ok(deadline.is_some())
    }

    fn address(&self, node: NodeId) -> String {
        self.keyspace.key(&format!("node:{}", node.0))
    }

    /// Pub/Sub ignores database numbers, and another deployment may use the same prefix in another database.
    fn address_of_all(&self) -> String {
        self.keyspace.key(&format!("everyone:{}", self.keyspace.get_db()))
    }
}

/// Returns how many were listening. A large packet must not hold up the log, so it takes the bulk connection.
async fn publish(keyspace: Keyspace, address: String, packet: String) -> RedisResult<usize> {
    redis::cmd("PUBLISH").arg((address, packet)).query_async(&mut keyspace.session().await?.bulk()).await
}
