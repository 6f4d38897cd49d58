//! Three connections to one run of one primary. They end together, and are never reopened: whatever answers next may
//! have lost writes, and only a new session can tell.

use std::{convert::Infallible, sync::Arc};

use redis::{
    Client, Cmd, ErrorKind, InfoDict, Pipeline, RedisError, RedisFuture, RedisResult, ServerErrorKind, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};
use tokio::{
    sync::{SetOnce, watch},
    time::sleep,
};

use super::{
    CHECK_PERIOD, Server, connect, in_time,
    server::{Unfit, explain},
    subscriptions::{Subscriber, Subscription, Subscriptions},
    unusable,
};

/// Writes nothing, but Redis refuses it whenever it would refuse a write: when its memory or disk is full, say.
const WRITE_PROBE: &str = "#!lua\nreturn 1";

/// Cheap to clone. Two are equal if they are the same session.
#[derive(Clone)]
pub struct Session {
    connection: MultiplexedConnection,
    shared: Arc<Shared>,
}

struct Shared {
    server: Server,
    is_suspect: bool,
    bulk: MultiplexedConnection,
    subscriptions: Subscriptions,
    writable: watch::Sender<RedisResult<()>>,
    end: SetOnce<RedisError>,
}

impl Session {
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

    fn set_writable(&self, writable: RedisResult<()>) {
        match (self.shared.writable.send_replace(writable.clone()), writable) {
            (Ok(()), Err(error)) => tracing::error!(%error, "Redis refuses writes; publishes are refused"),
            (Err(_), Ok(())) => tracing::info!("Redis takes writes again"),
            _ => {}
        }
    }

    /// The same session on a connection for large replies, which would hold up other commands.
    pub fn bulk(&self) -> Self {
        Self { connection: self.shared.bulk.clone(), shared: self.shared.clone() }
    }

    /// Returns once Redis has confirmed the subscription. It lasts as long as this session.
    pub async fn subscribe(&self, channel: String) -> RedisResult<Subscription> {
        self.unless_ended(self.shared.subscriptions.add(channel)).await.map_err(explain)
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
            let reply = self.unless_ended(self.connection.clone().req_packed_command(command)).await?;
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
        Box::pin(async move {
            self.unless_ended(self.connection.clone().req_packed_commands(pipeline, offset, count)).await
        })
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

/// Opens one session after another with the server at one address, and watches over each.
pub(super) struct Monitor {
    client: Client,
    assume_noeviction: bool,
    /// Whether the server has had a policy that evicts since the last session began.
    may_have_evicted: bool,
}

impl Monitor {
    pub fn new(client: Client, assume_noeviction: bool) -> Self {
        Self { client, assume_noeviction, may_have_evicted: false }
    }

    /// Opens a session, hands it over, and returns when it has ended.
    pub async fn run(&mut self, opened: impl FnOnce(Session)) -> RedisResult<Infallible> {
        let (session, subscriber) = self.open().await.map_err(explain)?;
        opened(session.clone());
        let Err(reason) = tokio::select! {
            reason = session.ended() => Err(reason),
            failure = subscriber.run() => failure,
            failure = self.watch(session.clone()) => failure,
        };
        session.end(reason.clone());
        Err(reason)
    }

    async fn open(&mut self) -> RedisResult<(Session, Subscriber)> {
        // The others come after the first and before its questions, so a restart between them cannot go unnoticed.
        let mut connection = connect(&self.client).await?;
        let (bulk, pubsub) = tokio::try_join!(connect(&self.client), in_time(self.client.get_async_pubsub()))?;
        let server = self.inspect(&mut connection, true).await?;
        let writable = watch::Sender::new(probe(&mut connection).await?);
        let is_suspect = std::mem::take(&mut self.may_have_evicted) || server.run_id.is_empty();
        let (subscriptions, subscriber) = Subscriptions::new(pubsub);
        let shared = Shared { server, is_suspect, bulk, subscriptions, writable, end: SetOnce::new() };
        Ok((Session { connection, shared: shared.into() }, subscriber))
    }

    async fn watch(&mut self, mut session: Session) -> RedisResult<Infallible> {
        let mut bulk = session.bulk();
        loop {
            sleep(CHECK_PERIOD).await;
            let was_durable = session.server().is_durable;
            if self.inspect(&mut session, was_durable).await? != *session.server() {
                return Err(unusable("it was promoted, evicted keys, or changed how it stores them"));
            }
            let writable = probe(&mut session).await?;
            session.set_writable(writable);
            redis::cmd("PING").exec_async(&mut bulk).await?;
        }
    }

    async fn inspect(&mut self, connection: &mut impl ConnectionLike, may_be_durable: bool) -> RedisResult<Server> {
        let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
        let mut syncs_always = false;
        if may_be_durable && info.get("aof_enabled") == Some(1) {
            // A hosted Redis may refuse CONFIG, and is then not known to be durable.
            let setting = redis::cmd("CONFIG").arg(&["GET", "appendfsync"]).query_async(connection).await;
            syncs_always = setting.is_ok_and(|(_, value): (String, String)| value == "always");
        }
        Server::judge(&info, syncs_always, self.assume_noeviction).map_err(|unfit| {
            self.may_have_evicted |= matches!(unfit, Unfit::Evicts(_));
            unusable(unfit.to_string())
        })
    }
}

/// The inner result is whether Redis takes writes. The outer one fails if this server is of no more use.
async fn probe(connection: &mut impl ConnectionLike) -> RedisResult<RedisResult<()>> {
    match redis::cmd("EVAL").arg((WRITE_PROBE, 0)).exec_async(connection).await {
        Err(error) if error.is_io_error() || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly) => Err(error),
        outcome => Ok(outcome.map_err(explain)),
    }
}
