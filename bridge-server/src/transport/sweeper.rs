//! The tasks that write to long-lived connections: one per core, each with its share of the wires.
//!
//! A write costs the kernel about the same for one event as for fifty, so the way to go fast is to write seldom.
//! While a sweep is under way, new events pile up on the wires behind it, and the next sweep writes each pile with
//! one call. A quiet channel finds its sweeper idle and waits for nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Traffic, Wire};

/// Other tasks, publishes among them, get a turn after this many wires.
const STRIDE: usize = 32;
/// A longer rest adds latency and, as measured, no throughput.
const MAX_REST: Duration = Duration::from_millis(40);
/// The timer's resolution.
const MIN_LULL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Sweeper {
    due: Mutex<Vec<Arc<Wire>>>,
    woken: Notify,
}

impl Sweeper {
    pub fn start(traffic: Arc<Traffic>) -> Arc<Self> {
        let sweeper = Arc::new(Self::default());
        tokio::spawn(sweeper.clone().run(traffic));
        sweeper
    }

    pub fn schedule(&self, wire: Arc<Wire>) {
        let mut due = self.due.lock();
        due.push(wire);
        if due.len() == 1 {
            self.woken.notify_one();
        }
    }

    async fn run(self: Arc<Self>, traffic: Arc<Traffic>) {
        let (mut sweep, mut buffer) = (Vec::new(), Vec::new());
        loop {
            self.woken.notified().await;
            std::mem::swap(&mut sweep, &mut self.due.lock());
            let (started, events) = (Instant::now(), traffic.events());
            for (index, wire) in (1usize..).zip(sweep.drain(..)) {
                wire.flush(&mut buffer);
                if index.is_multiple_of(STRIDE) {
                    tokio::task::yield_now().await;
                }
            }
            if traffic.events() > events {
                rest(&traffic, started.elapsed()).await;
            }
        }
    }
}

/// Events are coming faster than they can be written one by one. Sweeping again at once would spend the core on
/// small writes and starve the publishers. So the piles grow, for a time in proportion to what a sweep costs, or
/// until a lull shows that the burst is over.
async fn rest(traffic: &Traffic, sweep_time: Duration) {
    let (until, lull) = (Instant::now() + (3 * sweep_time).min(MAX_REST), (sweep_time / 4).max(MIN_LULL));
    while Instant::now() + lull < until && !traffic.is_congested() {
        let events = traffic.events();
        tokio::time::sleep(lull).await;
        if traffic.events() == events {
            break;
        }
    }
}
