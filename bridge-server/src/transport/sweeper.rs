//! The one task that writes to every long-lived connection.
//!
//! A write costs the kernel about the same for one event as for fifty, so the way to go fast is to write seldom.
//! While a sweep is under way, new events pile up on the wires behind it, and the next sweep writes each pile with
//! one call. A quiet channel finds the sweeper idle and waits for nothing.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Wire;

/// Other tasks, publishes among them, get a turn after this many wires.
const STRIDE: usize = 32;

#[derive(Default)]
pub struct Sweeper {
    due: Mutex<Vec<Arc<Wire>>>,
    woken: Notify,
}

impl Sweeper {
    pub fn start() -> Arc<Self> {
        let sweeper = Arc::new(Self::default());
        tokio::spawn(sweeper.clone().run());
        sweeper
    }

    pub fn schedule(&self, wire: Arc<Wire>) {
        let mut due = self.due.lock();
        due.push(wire);
        if due.len() == 1 {
            self.woken.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        let (mut sweep, mut buffer) = (Vec::new(), Vec::new());
        loop {
            self.woken.notified().await;
            std::mem::swap(&mut sweep, &mut self.due.lock());
            for (index, wire) in (1usize..).zip(sweep.drain(..)) {
                wire.flush(&mut buffer);
                if index.is_multiple_of(STRIDE) {
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}
