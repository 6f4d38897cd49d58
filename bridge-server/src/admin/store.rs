//! Keeps the document: in the data folder, or in Redis.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use redis::{AsyncCommands, Script};
use tabwire_redis::{Keyspace, Listener, Redis};

use super::Document;

/// Each writer offers the revision after the one that it read, so of two that race, one is turned down.
static SAVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if tonumber(redis.call('HGET', KEYS[1], 'revision') or 0) >= tonumber(ARGV[1]) then return 0 end
         redis.call('HSET', KEYS[1], 'revision', ARGV[1], 'document', ARGV[2])
         redis.call('PUBLISH', ARGV[3], ARGV[1])
         return 1",
    )
});

pub enum Store {
    File(PathBuf),
    Redis(Keyspace),
}

/// Tells when another node may have changed the document.
pub struct Changes(Option<Listener>);

impl Store {
    pub fn in_folder(folder: &Path) -> Self {
        Self::File(folder.join("admin.json"))
    }

    pub fn in_redis(redis: &Redis) -> Self {
        // No app's id can hold an `@`.
        Self::Redis(redis.keyspace("@admin"))
    }

    pub async fn load(&self) -> Result<Document> {
        let parse = |bytes: Option<Vec<u8>>| bytes.map_or(Ok(Document::default()), |bytes| Document::parse(&bytes));
        match self {
            Self::File(path) => {
                let bytes = match tokio::fs::read(path).await {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    read => read.map(Some),
                };
                bytes.map_err(Into::into).and_then(parse).with_context(|| format!("cannot read {}", path.display()))
            }
            Self::Redis(keyspace) => {
                let key = keyspace.key("settings");
                let bytes = keyspace.clone().hget(&key, "document").await;
                bytes.map_err(Into::into).and_then(parse).with_context(|| format!("cannot read {key} in Redis"))
            }
        }
    }

    /// False if the stored document's revision is as high already.
    pub async fn save(&self, document: &Document) -> Result<bool> {
        let text = serde_json::to_string_pretty(document)?;
        match self {
            Self::File(path) => {
                let file = path.clone();
                let written = tokio::task::spawn_blocking(move || replace(&file, &text)).await?;
                written.map(|()| true).with_context(|| format!("cannot write {}", path.display()))
            }
            Self::Redis(keyspace) => {
                let mut save = SAVE.key(keyspace.key("settings"));
                save.arg(document.revision).arg(text).arg(keyspace.key("changed"));
                save.invoke_async(&mut keyspace.clone()).await.context("cannot write to Redis")
            }
        }
    }

    pub fn changes(&self) -> Changes {
        match self {
            Self::File(_) => Changes(None),
            Self::Redis(keyspace) => Changes(Some(keyspace.listen("changed"))),
        }
    }
}

impl Changes {
    /// Cancel safe.
    pub async fn next(&mut self) {
        let Some(listener) = &mut self.0 else { return std::future::pending().await };
        listener.next().await;
    }
}

/// After a power cut the file is the old one or the new one, whole.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(path.parent().expect("the file is in the data folder"))?.sync_all()
}
