//! This node's last reading of the endpoints. If Redis loses changes to them, as when it restarts empty, the node makes
//! those changes again. Otherwise publishes would go on being acknowledged, and nobody would be left to tell.

use serde_json::json;
use tabwire_common::clock::Time;

use super::script::{Memory, Script};
use crate::error::Result;

#[derive(Clone)]
pub struct Backup {
    /// How many changes to endpoints Redis had counted. Only a loss makes it fall.
    pub edits: u64,
    /// When a node last put back an endpoint that was gone, in Unix milliseconds.
    pub restored_at: i64,
    pub definitions: Vec<String>,
    read_at: Time,
}

impl Backup {
    pub async fn read(script: &Script) -> Result<Self> {
        let read_at = Time::now();
        let (edits, restored_at, definitions) = script.call(Memory::NotNeeded, "endpoints", "{}".into()).await?;
        Ok(Self { edits, restored_at, definitions, read_at })
    }

    pub async fn restore(&self, script: &Script) -> Result<()> {
        let Self { edits, definitions, read_at, .. } = self;
        let arguments = json!({ "edits": edits, "definitions": definitions, "read_at": read_at, "now": Time::now().0 });
        script.call(Memory::NotNeeded, "restore", arguments.to_string()).await
    }
}
