//! Three connections to one run of one primary. They end together, and are never reopened: whatever answers next may
//! have lost writes, and only a new session can tell.

use std::sync::Arc;

use redis::{
    Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};
use tokio::sync::{SetOnce, watch};

use super::{
    Server,
    fence::Fence,
    server::explain,
    subscriptions::{Subscription, Subscriptions},
};

/// Cheap to clone. Two are equal if they are the same session.
#[derive(Clone)]
pub struct Session {
    connection: MultiplexedConnection,
    shared: Arc<Shared>,
}

struct Shared {
    server: Server,
    is_suspect: bool,
    connections: Connections,
    fence: Fence,
    writable: watch::Sender<RedisResult<()>>,
    end: SetOnce<RedisError>,
}

pub(super) struct Connections {
    pub main: MultiplexedConnection,
    pub bulk: MultiplexedConnection,
    pub subscriptions: Subscriptions,
}

impl Session {
    pub(super) fn new(connections: Connections, server: Server, is_suspect: bool, fence: Fence) -> Self {
        let connection = connections.main.clone();
        let writable = watch::Sender::new(Ok(()));
        let shared = Shared { server, is_suspect, connections, fence, writable, end: SetOnce::new() };
        Self { connection, shared: shared.into() }
    }

    /// What is sent on these does not wait for the fence.
    pub(super) fn connections(&self) -> &Connections {
        &self.shared.connections
    }

    pub fn server(&self) -> &Server {
        &self.shared.server
    }

    /// Whether the server may have lost data before this session in a way that [`Server`] does not show.
    pub fn is_suspect(&self) -> bool {
        self.shared.is_suspect
    }

    /// Whether Redis took writes at the last check.
    pub fn writable(&self) -> RedisResult<()> {
        self.shared.writable.borrow().clone()
    }

    /// Waits until Redis is out of memory.
    pub(super) async fn full(&self) {
        let is_full = |writable: &RedisResult<()>| writable.as_ref().is_err_and(|error| error.code() == Some("OOM"));
        self.shared.writable.subscribe().wait_for(is_full).await.ok();
    }

    pub(super) fn set_writable(&self, writable: RedisResult<()>) {
        match (self.shared.writable.send_replace(writable.clone()), writable) {
            (Ok(()), Err(error)) => tracing::error!(%error, "Redis refuses writes; publishes are refused"),
            (Err(_), Ok(())) => tracing::info!("Redis takes writes again"),
            _ => {}
        }
    }

    /// The same session on a connection for large replies, which would hold up other commands.
    pub fn bulk(&self) -> Self {
        Self { connection: self.connections().bulk.clone(), shared: self.shared.clone() }
    }

    /// Returns once Redis has confirmed the subscription. It lasts as long as this session.
    pub async fn subscribe(&self, channel: String) -> RedisResult<Subscription> {
        self.send(self.connections().subscriptions.add(channel)).await.map_err(explain)
    }

    /// Waits for the session to end, and gives the reason.
    pub async fn ended(&self) -> RedisError {
        self.shared.end.wait().await.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.shared.end.initialized()
    }

    pub(super) fn end(&self, reason: RedisError) {
        self.shared.end.set(reason).ok();
    }

    async fn send<T>(&self, command: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        self.unless_ended(async {
            self.shared.fence.pass().await?;
            command.await
        })
        .await
    }

    async fn unless_ended<T>(&self, call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let outcome = tokio::select! {
            biased;
            reason = self.ended() => Err(reason),
            outcome = call => outcome,
        };
        if let Err(error) = &outcome
            && (error.is_io_error() || error.is_unrecoverable_error())
        {
            self.end(error.clone());
        }
        outcome
    }
}

impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl ConnectionLike for Session {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            let reply = self.send(self.connection.clone().req_packed_command(command)).await?;
            if let Value::ServerError(error) = &reply
                && error.code() == "OOM"
            {
                self.set_writable(Err(error.clone().into()));
            }
            Ok(reply)
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.send(self.connection.clone().req_packed_commands(pipeline, offset, count)).await })
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}
