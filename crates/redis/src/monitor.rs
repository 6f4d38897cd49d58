//! Opens one session after another with the server at one address, and checks each once a second.

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use redis::{Client, ErrorKind, InfoDict, RedisResult, ServerErrorKind, aio::MultiplexedConnection};
use tokio::time::{Instant, sleep};

use super::{
    CHECK_PERIOD, Config, Server, Session, connect,
    discovery::Chooser,
    fence::Fence,
    in_time,
    server::{Unfit, explain, following_replicas},
    session::Connections,
    subscriptions::{Subscriber, Subscriptions},
    unusable,
};

/// Writes nothing, but Redis refuses it whenever it would refuse a write: when its memory or disk is full, say.
const WRITE_PROBE: &str = "#!lua\nreturn 1";
/// How many keys one probe tries, in search of a hash slot that this server has.
const PROBE_KEYS: usize = 256;
/// Behind one address, a replica that has been away for this long was removed, not promoted.
const REPLICA_MEMORY: Duration = Duration::from_secs(10 * 60);

pub struct Monitor {
    client: Client,
    config: Arc<Config>,
    chooser: Chooser,
    fence: Fence,
    /// The most replicas that the server has had, and when it last had them all.
    replicas: usize,
    had_replicas_at: Instant,
    /// Whether the server has had a policy that evicts since the last session began.
    may_have_evicted: bool,
    /// Decides the hash slot of the key that the probe names.
    probe_tag: u32,
}

impl Monitor {
    pub fn new(client: Client, config: Arc<Config>, chooser: Chooser, fence: Fence) -> Self {
        let had_replicas_at = Instant::now();
        Self { client, config, chooser, fence, replicas: 0, had_replicas_at, may_have_evicted: false, probe_tag: 0 }
    }

    /// Opens a session, hands it over, and returns when it has ended.
    pub async fn run(&mut self, opened: impl FnOnce(Session)) -> RedisResult<Infallible> {
        let (session, subscriber) = self.open().await.map_err(explain)?;
        opened(session.clone());
        let Err(reason) = tokio::select! {
            reason = session.ended() => Err(reason),
            failure = subscriber.run() => failure,
            failure = self.watch(&session) => failure,
        };
        session.end(reason.clone());
        Err(reason)
    }

    async fn open(&mut self) -> RedisResult<(Session, Subscriber)> {
        // The others come after the first and before its questions, so a restart between them cannot go unnoticed.
        let mut main = connect(&self.client).await?;
        let (bulk, pubsub) = tokio::try_join!(connect(&self.client), in_time(self.client.get_async_pubsub()))?;
        let server = self.inspect(&mut main, true).await?;
        let writable = self.probe(&mut main).await?;
        let is_suspect = mem::take(&mut self.may_have_evicted) || server.run_id.is_empty();
        let (subscriptions, subscriber) = Subscriptions::new(pubsub);
        let session = Session::new(Connections { main, bulk, subscriptions }, server, is_suspect, self.fence.clone());
        session.set_writable(writable);
        Ok((session, subscriber))
    }

    async fn watch(&mut self, session: &Session) -> RedisResult<Infallible> {
        let mut main = session.connections().main.clone();
        let mut bulk = session.connections().bulk.clone();
        loop {
            sleep(CHECK_PERIOD).await;
            if self.inspect(&mut main, session.server().is_durable).await? != *session.server() {
                return Err(unusable("it was promoted, evicted keys, or changed how it stores them"));
            }
            session.set_writable(self.probe(&mut main).await?);
            redis::cmd("PING").exec_async(&mut bulk).await?;
        }
    }

    /// Fails if the server is unfit, or may have been replaced.
    async fn inspect(&mut self, connection: &mut MultiplexedConnection, may_be_durable: bool) -> RedisResult<Server> {
        let asked_at = Instant::now();
        let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
        let mut syncs_always = false;
        if may_be_durable && info.get("aof_enabled") == Some(1) {
            // A hosted Redis may refuse CONFIG, and is then not known to be durable.
            let setting = redis::cmd("CONFIG").arg(&["GET", "appendfsync"]).query_async(connection).await;
            syncs_always = setting.is_ok_and(|(_, value): (String, String)| value == "always");
        }
        let server = Server::judge(&info, syncs_always, self.config.assume_noeviction).map_err(|unfit| {
            self.may_have_evicted |= matches!(unfit, Unfit::Evicts(_));
            unusable(unfit.to_string())
        })?;
        self.confirm_primary(&server, following_replicas(&info), asked_at).await?;
        self.fence.check()?;
        Ok(server)
    }

    /// Gives the fence what evidence there is here. What Sentinel or a Redis Cluster says comes from the supervisor.
    async fn confirm_primary(&mut self, server: &Server, replicas: usize, asked_at: Instant) -> RedisResult<()> {
        let is_by_address = self.chooser == Chooser::Address;
        if replicas >= self.replicas || is_by_address && asked_at > self.had_replicas_at + REPLICA_MEMORY {
            self.replicas = replicas;
            self.had_replicas_at = asked_at;
            match self.chooser {
                Chooser::Address if replicas == 0 => self.fence.lift(),
                Chooser::Address => self.fence.confirm(asked_at),
                Chooser::Election if replicas == 0 => {}
                Chooser::Election => self.fence.prolong(asked_at),
            }
        } else if is_by_address && let Ok(run_id) = self.run_id_at_address().await {
            if run_id != server.run_id {
                return Err(unusable("its address now leads to another server"));
            }
            self.fence.confirm(asked_at);
        }
        Ok(())
    }

    /// An address that moves leaves open connections where they are, so only a new one can tell.
    async fn run_id_at_address(&self) -> RedisResult<String> {
        let mut connection = connect(&self.client).await?;
        let info: InfoDict = redis::cmd("INFO").arg("server").query_async(&mut connection).await?;
        Ok(info.get("run_id").unwrap_or_default())
    }

    /// The inner result is whether Redis takes writes. The outer one fails if this server is of no more use.
    async fn probe(&mut self, connection: &mut MultiplexedConnection) -> RedisResult<RedisResult<()>> {
        let mut outcome = Ok(());
        for _ in 0..PROBE_KEYS {
            // The script needs no key, but ElastiCache Serverless refuses one that names none.
            let key = format!("{}{{@probe-{}}}", self.config.prefix, self.probe_tag);
            outcome = redis::cmd("EVAL").arg((WRITE_PROBE, 1, key)).exec_async(connection).await;
            if !outcome.as_ref().is_err_and(redis::RedisError::is_cluster_error) {
                break;
            }
            self.probe_tag = self.probe_tag.wrapping_add(1);
        }
        match outcome {
            Err(error) if error.is_io_error() || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly) => {
                Err(error)
            }
            outcome => Ok(outcome.map_err(explain)),
        }
    }
}
