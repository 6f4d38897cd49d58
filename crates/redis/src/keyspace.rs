//! The keys of one app, which share a hash slot and so a primary.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value, aio::ConnectionLike, cluster_routing::Slot};
use tokio::time::sleep;

use super::{CHECK_PERIOD, Redis, Session, Subscription, in_time, unusable};

/// Cheap to clone. As a connection it follows failovers, fails at once while Redis is away, and never retries.
/// It is shared, so it must not be given a command that blocks.
#[derive(Clone)]
pub struct Keyspace {
    redis: Redis,
    prefix: Arc<str>,
    slot: Slot,
}

impl Keyspace {
    pub(super) fn new(redis: Redis, prefix: String) -> Self {
        Self { redis, slot: Slot::for_key(&prefix), prefix: prefix.into() }
    }

    /// The full name of a key, or of a Pub/Sub channel.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The session with its primary, or why there is none. Waits only for a first attempt to connect.
    pub async fn session(&self) -> RedisResult<Session> {
        if let Some(session) = self.current() {
            return session;
        }
        in_time(async {
            let mut primaries = self.redis.primaries.clone();
            primaries.wait_for(|primaries| primaries.session(self.slot).is_some()).await.ok();
            self.current().unwrap_or_else(|| Err(unusable("connecting")))
        })
        .await
    }

    /// Waits until another session serves these keys, or none does.
    async fn moved_from(&self, session: &Session) {
        self.wait_for(|current| (current.as_ref() != Some(session)).then_some(())).await;
    }

    /// Waits for a session for as long as it takes.
    pub async fn connected(&self) -> Session {
        self.wait_for(|current| current).await
    }

    /// Waits until Redis is out of memory, so that the caller can free some. It sends no command.
    pub async fn full(&self) {
        loop {
            let session = self.connected().await;
            tokio::select! {
                () = session.full() => return,
                () = self.moved_from(&session) => {}
            }
        }
    }

    /// Listens to the Pub/Sub channel `key(name)`, through outages and failovers.
    pub fn listen(&self, name: &str) -> Listener {
        let channel = self.key(name);
        Listener { listening: Listening::subscribing(self, &channel), keyspace: self.clone(), channel }
    }

    /// Like [`Self::session`], but none during a first attempt to connect.
    pub fn current(&self) -> Option<RedisResult<Session>> {
        self.redis.primaries.borrow().session(self.slot)
    }

    async fn wait_for<T>(&self, accept: impl Fn(Option<Session>) -> Option<T>) -> T {
        let mut primaries = self.redis.primaries.clone();
        loop {
            let current = primaries.borrow_and_update().session(self.slot).and_then(Result::ok);
            if let Some(accepted) = accept(current) {
                return accepted;
            }
            // The supervisor stops before its last user only with the runtime.
            if primaries.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

impl ConnectionLike for Keyspace {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { self.session().await?.req_packed_command(command).await })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.session().await?.req_packed_commands(pipeline, offset, count).await })
    }

    fn get_db(&self) -> i64 {
        self.current().and_then(Result::ok).map_or(0, |session| session.get_db())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Notification {
    Message(Vec<u8>),
    /// Messages may have been lost before this point, so whatever they announce must be read again.
    Missed,
}

/// A subscription that outlives sessions. Each new one begins with [`Notification::Missed`], the first included.
pub struct Listener {
    keyspace: Keyspace,
    channel: String,
    listening: Listening,
}

enum Listening {
    Subscribing(BoxFuture<'static, (Session, Subscription)>),
    Subscribed(Session, Subscription),
}

impl Listener {
    /// Cancel safe.
    pub async fn next(&mut self) -> Notification {
        loop {
            match &mut self.listening {
                Listening::Subscribing(subscribing) => {
                    let (session, subscription) = subscribing.await;
                    self.listening = Listening::Subscribed(session, subscription);
                    return Notification::Missed;
                }
                Listening::Subscribed(session, subscription) => tokio::select! {
                    Some(notification) = subscription.next() => return notification,
                    () = self.keyspace.moved_from(session) => {}
                },
            }
            self.listening = Listening::subscribing(&self.keyspace, &self.channel);
        }
    }
}

impl Listening {
    fn subscribing(keyspace: &Keyspace, channel: &str) -> Self {
        let keyspace = keyspace.clone();
        let channel = channel.to_owned();
        let subscribe = async move {
            loop {
                let session = keyspace.connected().await;
                match session.subscribe(channel.clone()).await {
                    Ok(subscription) => return (session, subscription),
                    Err(_) => sleep(CHECK_PERIOD).await,
                }
            }
        };
        Self::Subscribing(subscribe.boxed())
    }
}
