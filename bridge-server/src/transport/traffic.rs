//! How events flow into the wires, for those who pace themselves by it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Traffic {
    events: AtomicU64,
    /// Wires with a long queue whose reader is not to blame.
    congested: AtomicUsize,
    cleared: Notify,
}

impl Traffic {
    /// Waits while events are coming faster than this node can write them. Going on would close readers that keep up;
    /// one that does not keep up never causes this wait.
    pub async fn room(&self) {
        while self.is_congested() {
            let cleared = self.cleared.notified();
            if self.is_congested() {
                cleared.await;
            }
        }
    }

    pub(super) fn events(&self) -> u64 {
        self.events.load(Ordering::Relaxed)
    }

    pub(super) fn count_event(&self) {
        self.events.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn is_congested(&self) -> bool {
        self.congested.load(Ordering::SeqCst) > 0
    }

    /// Records a change in one wire's state, which the wire keeps in `was`.
    pub(super) fn report(&self, was: &mut bool, is_congested: bool) {
        match (std::mem::replace(was, is_congested), is_congested) {
            (false, true) => _ = self.congested.fetch_add(1, Ordering::SeqCst),
            (true, false) if self.congested.fetch_sub(1, Ordering::SeqCst) == 1 => self.cleared.notify_waiters(),
            _ => {}
        }
    }
}
