//! Runs one table of cases against SQLite and against a Redis of its own.

use std::{
    io::{BufRead, BufReader},
    ops::Deref,
    path::Path,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::endpoint;
use crate::{
    Config, Error,
    endpoint::{Endpoint, Format},
    event::Event,
    outbox::{
        Delivery, Entry, Outbox,
        redis::{RedisOutbox, connect},
        sqlite::Database,
    },
    time::Time,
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
    folder: TempDir,
}

impl Engine {
    pub fn sqlite() -> Self {
        Self::sqlite_in(TempDir::new().unwrap())
    }

    pub fn sqlite_in(folder: TempDir) -> Self {
        Self { server: None, folder }
    }

    pub fn redis() -> Self {
        Self::redis_in(TempDir::new().unwrap())
    }

    pub fn redis_in(folder: TempDir) -> Self {
        let mut engine = Self { server: None, folder };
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

    pub fn client(&self) -> redis::Client {
        redis::Client::open(format!("unix://{}/socket", self.folder().display())).unwrap()
    }

    pub fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.client()).unwrap()
    }

    /// Each call is a new process's view of the same store.
    pub async fn open(&self, app: &str, config: &Config) -> Result<Box<dyn Outbox>, Error> {
        Ok(match self.server {
            Some(_) => Box::new(RedisOutbox::open(&connect(self.client())?, app, config).await?),
            None => Box::new(Database::open(self.folder())?.outbox(app, config)),
        })
    }

    pub async fn queue(&self, format: Format) -> Queue {
        self.queue_with(format, Config::default()).await
    }

    pub async fn queue_with(&self, format: Format, config: Config) -> Queue {
        let queue = Queue { outbox: self.open("1", &config).await.unwrap(), endpoint: endpoint(ID, format) };
        if queue.endpoints().await.unwrap().is_empty() {
            assert!(queue.save(&queue.endpoint).await.unwrap());
        }
        queue
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.kill_redis();
    }
}

pub const ID: &str = "ep_a";

/// An outbox with the one endpoint [`ID`].
pub struct Queue {
    outbox: Box<dyn Outbox>,
    pub endpoint: Endpoint,
}

impl Queue {
    /// Gives how many events were refused.
    pub async fn put(&self, now: Time, events: impl IntoIterator<Item = Event>) -> usize {
        let entries = events.into_iter().map(|event| Entry::new(&self.endpoint, &event)).collect();
        self.enqueue(entries, now).await.unwrap().len()
    }

    pub async fn ready(&self, now: Time) -> Vec<Delivery> {
        self.due(ID, now, 1000, &[]).await.unwrap().deliveries
    }

    /// The sequences of each delivery that is due.
    pub async fn sequences(&self, now: Time) -> Vec<Vec<u64>> {
        let sequences = |delivery: &Delivery| delivery.events.iter().map(|event| event.sequence).collect();
        self.ready(now).await.iter().map(sequences).collect()
    }

    pub async fn backlog(&self) -> i64 {
        self.status(ID).await.unwrap().backlog
    }
}

impl Deref for Queue {
    type Target = dyn Outbox;

    fn deref(&self) -> &Self::Target {
        &*self.outbox
    }
}
