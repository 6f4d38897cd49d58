//! The outbox files of a data folder.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tabwire_common::disk::Threads;

use super::{
    file::{self, Durability, FORMAT, File},
    sql::Sql,
    store::SqliteStore,
};
use crate::{config::Config, error::Result, live::Live};

/// In format 1 it held every app. Now it holds only the format's number, which makes an older release refuse the
/// folder where it would otherwise start with no endpoints.
pub const FORMAT_FILE: &str = "webhooks.sqlite";
const THREADS: usize = 4;

pub struct Folder {
    path: PathBuf,
    threads: Threads,
    durability: Durability,
    /// A file takes one connection, and a request may still use that of an app which is removed and added again.
    files: Mutex<HashMap<String, Weak<File>>>,
}

impl Folder {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        split(path).map_err(|error| error.opening(&path.join(FORMAT_FILE)))?;
        Ok(Self { path: path.to_owned(), threads: Threads::new(THREADS), durability, files: Mutex::default() })
    }

    pub fn store(&self, app: &str, config: Live<Config>) -> SqliteStore {
        SqliteStore { file: self.file(app), config }
    }

    pub fn file(&self, app: &str) -> Arc<File> {
        let mut files = self.files.lock();
        if let Some(file) = files.get(app).and_then(Weak::upgrade) {
            return file;
        }
        let file = Arc::new(File::new(path_of(&self.path, app), self.threads.clone(), self.durability.clone()));
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(app.to_owned(), Arc::downgrade(&file));
        file
    }
}

fn path_of(folder: &Path, app: &str) -> PathBuf {
    folder.join(format!("webhooks-{app}.sqlite"))
}

/// Gives each app of format 1 a file of its own, in format 2. The old file is emptied last, so a split that is cut
/// short starts again.
fn split(folder: &Path) -> Result<()> {
    let path = folder.join(FORMAT_FILE);
    let old = file::open_private(&path)?;
    match file::format_of(&old, &path)? {
        FORMAT => return Ok(()),
        1 => {}
        _ => return Ok(old.pragma_update(None, "user_version", FORMAT)?),
    }
    for (app,) in Sql(&old).all::<(String,)>("SELECT DISTINCT app FROM endpoints", [])? {
        let (new, format) = file::connect_as_it_is(&path_of(folder, &app))?;
        // Each file is written in one transaction, so one that has a format is whole.
        if format == 0 {
            new.execute_batch("PRAGMA synchronous = FULL")?;
            new.execute("ATTACH ? AS old", [path.to_string_lossy()])?;
            Sql(&new).transaction(|sql| copy_app(sql, &app))?;
        }
    }
    Ok(old.execute_batch(&format!(
        "BEGIN; DROP TABLE attempts; DROP TABLE occupants; DROP TABLE deliveries; DROP TABLE endpoints;
         PRAGMA user_version = {FORMAT}; COMMIT;
         PRAGMA journal_mode = DELETE; VACUUM;"
    ))?)
}

fn copy_app(sql: Sql, app: &str) -> Result<()> {
    const OF_APP: &str = "IN (SELECT id FROM old.endpoints WHERE app = ?)";
    sql.0.execute_batch(include_str!("schema-2.sql"))?;
    for statement in [
        format!(
            "INSERT INTO main.queues SELECT id, revision, definition, health, backlog, 0, dropped, open_batch
             FROM old.endpoints WHERE id {OF_APP}"
        ),
        format!(
            "INSERT INTO main.deliveries SELECT endpoint, id, state, time, attempts, size, 0, events
             FROM old.deliveries WHERE endpoint {OF_APP}"
        ),
        format!("INSERT INTO main.occupants SELECT * FROM old.occupants WHERE endpoint {OF_APP}"),
        format!("INSERT INTO main.attempts SELECT * FROM old.attempts WHERE endpoint {OF_APP}"),
    ] {
        sql.run(&statement, [app])?;
    }
    Ok(sql.0.pragma_update(None, "user_version", 2)?)
}
