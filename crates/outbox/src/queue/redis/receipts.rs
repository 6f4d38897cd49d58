//! How many events this node has entered for each endpoint. Redis keeps the same counts, so what it lacks after a
//! failover is what it lost.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// How long Redis keeps a node's counts after its last write.
pub const LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone)]
pub struct Receipts {
    pub name: String,
    pub entered: HashMap<String, u64>,
    last_write: Instant,
}

impl Receipts {
    pub fn new() -> Self {
        Self { name: hex::encode(rand::random::<[u8; 8]>()), entered: HashMap::new(), last_write: Instant::now() }
    }

    /// Starts afresh well before Redis would let the counts expire, which would look like a loss.
    pub fn current(&mut self) -> &Self {
        if self.last_write.elapsed() > LIFETIME / 2 {
            *self = Self::new();
        }
        self
    }

    /// Takes in what Redis has added to the counts of this name.
    pub fn add(&mut self, name: &str, entered: Vec<(String, u64)>) {
        if name == self.name {
            self.last_write = Instant::now();
            for (queue, count) in entered {
                *self.entered.entry(queue).or_default() += count;
            }
        }
    }
}
