//! The events that a receiver did not get, and has not been told of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    /// When the first of them happened, in Unix milliseconds.
    pub first: i64,
    /// When the last did.
    pub last: i64,
    pub counts: BTreeMap<Loss, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    BacklogFull,
    Disabled,
    OutOfRetries,
    /// The events could not wait in memory until the store took them.
    Overload,
    /// Redis lost writes. Only the nodes that outlived that can count theirs.
    Failover,
    /// The machine stopped before it had written them to disk. Nobody can count them.
    PowerCut,
}

impl Missed {
    pub fn one(loss: Loss, sequence: u64) -> Self {
        let time = (sequence / 1000) as i64;
        Self { first: time, last: time, counts: [(loss, 1)].into() }
    }

    pub fn add_to(self, total: &mut Option<Self>) {
        let Some(total) = total else {
            *total = Some(self);
            return;
        };
        total.first = total.first.min(self.first);
        total.last = total.last.max(self.last);
        for (loss, count) in self.counts {
            *total.counts.entry(loss).or_default() += count;
        }
    }
}
