//! The outbox of a single node: one SQLite file for all its apps.

mod queue;
mod sql;

use std::{fs::OpenOptions, path::Path, sync::Arc};

use rusqlite::{Connection, params};
use tokio::sync::Mutex;

use self::{queue::Queue, sql::Sql};
use super::{Attempt, Delivery, Due, Entry, Occupant, Outbox, Redelivery, Reply, Retention, Status, to_json};
use crate::{
    config::Config,
    endpoint::Endpoint,
    error::{Error, Result},
    health::Health,
    time::Time,
};

pub const FILE_NAME: &str = "webhooks.sqlite";
const FORMAT: u32 = 1;

pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let unusable = |cause: String| Error::Open { path: path.clone(), cause };
        create_private(&path).map_err(|error| unusable(error.to_string()))?;
        match connect(&path) {
            Ok(connection) => Ok(Self(Arc::new(Mutex::new(connection)))),
            Err(Error::Sqlite(error)) => Err(unusable(error.to_string())),
            Err(error) => Err(error),
        }
    }

    pub fn outbox(&self, app: &str, config: &Config) -> SqliteOutbox {
        SqliteOutbox {
            connection: self.0.clone(),
            app: app.to_owned(),
            max_endpoints: config.max_endpoints as i64,
            max_backlog: config.max_backlog,
        }
    }
}

/// The file holds signing secrets. SQLite gives its journal the same permissions.
fn create_private(path: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path).map(drop)
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found > FORMAT {
        return Err(Error::NewerFormat { place: path.display().to_string(), found, known: FORMAT });
    }
    // A commit reaches the kernel before it returns, which outlasts the process, and the disk at the next checkpoint.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")?;
    if found == 0 {
        let schema = include_str!("schema.sql");
        connection.execute_batch(&format!("BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

pub struct SqliteOutbox {
    connection: Arc<Mutex<Connection>>,
    app: String,
    max_endpoints: i64,
    max_backlog: u32,
}

impl SqliteOutbox {
    fn transact<T: Send + 'static>(&self, work: impl FnOnce(Sql) -> Result<T> + Send + 'static) -> Reply<'_, T> {
        Box::pin(async move {
            let mut connection = self.connection.clone().lock_owned().await;
            let blocking = tokio::task::spawn_blocking(move || {
                let transaction = connection.transaction()?;
                let value = work(Sql(&transaction))?;
                transaction.commit()?;
                Ok(value)
            });
            blocking.await.map_err(|_| Error::NoAnswer)?
        })
    }

    /// Runs `work` on an endpoint's queue, or gives `absent` if this app has no such endpoint.
    fn with_queue<T: Send + 'static>(
        &self,
        endpoint: &str,
        absent: T,
        work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static,
    ) -> Reply<'_, T> {
        let (app, endpoint, max_backlog) = (self.app.clone(), endpoint.to_owned(), self.max_backlog);
        self.transact(move |sql| Ok(Queue::change(sql, &app, &endpoint, max_backlog, work)?.unwrap_or(absent)))
    }
}

impl Outbox for SqliteOutbox {
    fn is_shared(&self) -> bool {
        false
    }

    fn hold_lease(&self) -> Reply<'_, bool> {
        Box::pin(async { Ok(true) })
    }

    fn release_lease(&self) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn endpoints(&self) -> Reply<'_, Vec<Endpoint>> {
        let app = self.app.clone();
        self.transact(move |sql| {
            let rows: Vec<(String,)> = sql.all("SELECT definition FROM endpoints WHERE app = ?", [app])?;
            rows.iter().map(|(definition,)| Ok(serde_json::from_str(definition)?)).collect()
        })
    }

    fn save(&self, endpoint: &Endpoint) -> Reply<'_, bool> {
        let (app, max_endpoints) = (self.app.clone(), self.max_endpoints);
        let (id, revision, definition) = (endpoint.id.clone(), endpoint.revision, to_json(endpoint));
        self.transact(move |sql| {
            let saved = if revision == 1 {
                sql.run(
                    "INSERT OR IGNORE INTO endpoints (id, app, revision, definition)
                     SELECT ?1, ?2, 1, ?3 WHERE (SELECT count(*) FROM endpoints WHERE app = ?2) < ?4",
                    params![id, app, definition, max_endpoints],
                )?
            } else {
                sql.run(
                    "UPDATE endpoints SET definition = ?3, revision = ?4
                     WHERE id = ?1 AND app = ?2 AND revision = ?4 - 1",
                    params![id, app, definition, revision],
                )?
            };
            Ok(saved == 1)
        })
    }

    fn remove(&self, endpoint: &str) -> Reply<'_, bool> {
        let key = [endpoint.to_owned(), self.app.clone()];
        self.transact(move |sql| Ok(sql.run("DELETE FROM endpoints WHERE id = ? AND app = ?", key)? == 1))
    }

    fn status(&self, endpoint: &str) -> Reply<'_, Status> {
        self.with_queue(endpoint, Status::default(), |queue| queue.status())
    }

    fn enqueue(&self, entries: Vec<Entry>, now: Time) -> Reply<'_, Vec<String>> {
        let (app, max_backlog) = (self.app.clone(), self.max_backlog);
        self.transact(move |sql| {
            let mut refused = Vec::new();
            for run in entries.chunk_by(|a, b| a.endpoint == b.endpoint) {
                Queue::change(sql, &app, &run[0].endpoint, max_backlog, |queue| {
                    for entry in run {
                        if !queue.take(entry, now)? {
                            refused.push(entry.endpoint.clone());
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(refused)
        })
    }

    fn occupants(&self) -> Reply<'_, Vec<Occupant>> {
        let app = self.app.clone();
        self.transact(move |sql| {
            let rows: Vec<(String, String)> = sql.all(
                "SELECT endpoint, subject FROM occupants JOIN endpoints ON endpoints.id = endpoint
                 WHERE app = ? AND due IS NULL ORDER BY endpoint, subject",
                [app],
            )?;
            Ok(rows.into_iter().map(|(endpoint, subject)| Occupant { endpoint, subject }).collect())
        })
    }

    fn due(&self, endpoint: &str, now: Time, limit: usize, busy: &[String]) -> Reply<'_, Due> {
        let busy = to_json(&busy);
        self.with_queue(endpoint, Due::default(), move |queue| queue.due(now, limit, &busy))
    }

    fn settle(&self, endpoint: &str, attempts: Vec<Attempt>, health: Option<Health>) -> Reply<'_, ()> {
        self.with_queue(endpoint, (), move |queue| queue.settle(&attempts, health))
    }

    fn archive(&self, endpoint: &str, delivery: &Delivery, attempt: &Attempt) -> Reply<'_, ()> {
        let (delivery, attempt) = (delivery.clone(), attempt.clone());
        self.with_queue(endpoint, (), move |queue| queue.archive(&delivery, &attempt))
    }

    fn log(&self, endpoint: &str, before: Option<i64>, limit: usize) -> Reply<'_, Vec<(i64, Attempt)>> {
        self.with_queue(endpoint, Vec::new(), move |queue| queue.log(before, limit))
    }

    fn redeliver(&self, endpoint: &str, delivery: &str, now: Time) -> Reply<'_, Redelivery> {
        let delivery = delivery.to_owned();
        self.with_queue(endpoint, Redelivery::Unknown, move |queue| queue.redeliver(&delivery, now))
    }

    fn redeliver_failed(&self, endpoint: &str, now: Time) -> Reply<'_, u32> {
        self.with_queue(endpoint, 0, move |queue| queue.redeliver_failed(now))
    }

    fn prune(&self, endpoint: &str, retention: Retention) -> Reply<'_, bool> {
        self.with_queue(endpoint, false, move |queue| queue.prune(retention))
    }
}
