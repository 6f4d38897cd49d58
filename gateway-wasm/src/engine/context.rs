//! What every part of the engine is handed: the time, the browser's quirks, and the place for its output.

use super::io::{Action, Counters};
use super::quirks::Quirks;
use super::timers::Clock;

#[derive(Default)]
pub struct Context {
    pub clock: Clock,
    pub quirks: Quirks,
    pub actions: Vec<Action>,
    pub counters: Counters,
    pub last_id: u32,
}

impl Context {
    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Streams, upstreams and POSTs are numbered from one sequence.
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}
