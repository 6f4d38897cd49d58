//! Runs one table of cases against SQLite and against a Redis of its own.

use std::{
    io::{BufRead, BufReader},
    ops::Deref,
    path::Path,
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use tabwire_common::{clock::Time, json};
use tabwire_redis::Redis;
use tempfile::TempDir;

use super::{endpoint, events_of};
use crate::{
    Config,
    error::Result,
    queue::{
        Delivery, Store,
        redis::RedisStore,
        sqlite::{Durability, Folder},
    },
    webhook::{
        endpoint::{Endpoint, Format},
        event::Event,
        routing,
    },
};

/// Makes two tests of each `async fn case(&Engine)`.
macro_rules! on_both_engines {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test] async fn $case() { super::$case(&super::Engine::sqlite()).await })*
        }
        mod redis {
            $(#[tokio::test] async fn $case() { super::$case(&super::Engine::redis()).await })*
        }
    };
}
pub(super) use on_both_engines;

pub struct Engine {
    server: Option<Child>,
    /// One for all outboxes, because a file takes only one connection.
    files: OnceLock<Folder>,
    folder: TempDir,
}

impl Engine {
    pub fn sqlite() -> Self {
        Self::sqlite_in(TempDir::new().unwrap())
    }

    pub fn sqlite_in(folder: TempDir) -> Self {
        Self { server: None, files: OnceLock::new(), folder }
    }

    pub fn redis() -> Self {
        Self::redis_in(TempDir::new().unwrap())
    }

    pub fn redis_in(folder: TempDir) -> Self {
        let mut engine = Self { server: None, files: OnceLock::new(), folder };
        engine.start_redis();
        engine
    }

    pub fn start_redis(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(self.folder().join("socket"));
        command.current_dir(self.folder()).stdout(Stdio::piped());
        let server = self.server.insert(command.spawn().expect("these tests need redis-server on PATH"));
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().to_lowercase().contains("ready to accept")), "redis-server ended");
    }

    pub fn kill_redis(&mut self) {
        if let Some(server) = &mut self.server {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn files(&self) -> &Folder {
        self.files.get_or_init(|| open_folder(self.folder()))
    }

    fn url(&self) -> String {
        format!("unix://{}/socket", self.folder().display())
    }

    pub fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut redis::Client::open(self.url()).unwrap()).unwrap()
    }

    /// On Redis, each call is another node's view of the same store.
    pub fn open(&self, app: &str, config: &Config) -> Box<dyn Store> {
        if self.server.is_none() {
            return Box::new(self.files().store(app, config.clone().into()));
        }
        let redis = Redis::start(&self.url(), &Default::default()).unwrap();
        Box::new(RedisStore::new(&redis, app, config.clone().into()))
    }

    pub async fn queue(&self, format: Format) -> Queue {
        self.queue_with(format, Config::default()).await
    }

    pub async fn queue_with(&self, format: Format, config: Config) -> Queue {
        let queue = Queue { outbox: self.open("1", &config), endpoint: endpoint(ID, format) };
        if queue.endpoints().await.unwrap().is_empty() {
            assert!(queue.save_endpoint(&queue.endpoint).await.unwrap());
        }
        queue
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.kill_redis();
    }
}

pub fn open_folder(path: &Path) -> Folder {
    Folder::open(path, Durability::Crash(Default::default())).unwrap()
}

impl dyn Store {
    pub async fn save_endpoint(&self, endpoint: &Endpoint) -> Result<bool> {
        self.save(&endpoint.id, endpoint.revision, json::write(endpoint)).await
    }

    pub async fn read_endpoints(&self) -> Vec<Endpoint> {
        self.endpoints().await.unwrap().iter().map(|definition| serde_json::from_str(definition).unwrap()).collect()
    }
}

pub const ID: &str = "ep_a";

/// An outbox with the one endpoint [`ID`].
pub struct Queue {
    outbox: Box<dyn Store>,
    pub endpoint: Endpoint,
}

impl Queue {
    /// Gives how many events were refused.
    pub async fn put(&self, now: Time, events: impl IntoIterator<Item = Event>) -> usize {
        let entries = events.into_iter().map(|event| routing::observed(&event, [&self.endpoint]).unwrap()).collect();
        self.enqueue(entries, now).await.unwrap().refused.len()
    }

    pub async fn ready(&self, now: Time) -> Vec<Delivery> {
        self.due(ID, now, 1000, &[]).await.unwrap().deliveries
    }

    /// The sequences of each delivery that is due.
    pub async fn sequences(&self, now: Time) -> Vec<Vec<u64>> {
        let sequences = |delivery: &Delivery| events_of(delivery).iter().map(|event| event.sequence).collect();
        self.ready(now).await.iter().map(sequences).collect()
    }

    pub async fn bytes(&self) -> i64 {
        self.survey(Vec::new()).await.unwrap().bytes
    }

    pub async fn backlog(&self) -> i64 {
        self.status(ID).await.unwrap().backlog
    }
}

impl Deref for Queue {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.outbox
    }
}
