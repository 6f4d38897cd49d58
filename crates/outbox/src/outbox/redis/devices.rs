//! Devices in Redis: the calls into `devices.lua`.

use futures::TryFutureExt;
use serde_json::json;

use super::{Memory, RedisOutbox};
use crate::outbox::{Change, Changed, Devices, Part, Reply};

impl Devices for RedisOutbox {
    fn device(&self, id: &str, part: Part) -> Reply<'_, Option<String>> {
        self.call("device", json!({ "id": id, "part": part }))
    }

    fn change_device(&self, change: Change) -> Reply<'_, Changed> {
        let memory = if change.tallies.iter().any(|tally| tally.step > 0) || !change.joins.is_empty() {
            Memory::Needed
        } else {
            Memory::NotNeeded
        };
        let reply = self.invoke::<(String, String)>(memory, "change_device", &change);
        Box::pin(reply.map_ok(|(answer, tally)| match answer.as_str() {
            "done" => Changed::Done,
            "limit" => Changed::AtLimit(tally),
            _ => Changed::Conflict,
        }))
    }

    fn members(&self, audiences: &[String], after: &str, before: &str, limit: usize) -> Reply<'_, Vec<Vec<String>>> {
        self.call("members", json!({ "audiences": audiences, "after": after, "before": before, "limit": limit }))
    }

    fn tally(&self, name: &str) -> Reply<'_, i64> {
        self.call("tally", json!({ "name": name }))
    }

    fn vapid_key(&self, candidate: &str) -> Reply<'_, String> {
        self.call("vapid_key", json!({ "candidate": candidate }))
    }
}
