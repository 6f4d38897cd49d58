//! The bytes that this process holds for subscribers, which `limits.buffer_bytes` bounds.
//!
//! Whatever holds such bytes holds a [`Charge`] beside them. So bytes that a thousand queues share are counted once.

use std::sync::atomic::{AtomicUsize, Ordering};

static USED: AtomicUsize = AtomicUsize::new(0);

pub fn used() -> usize {
    USED.load(Ordering::Relaxed)
}

/// Counts towards [`used`] until it is dropped.
#[derive(Default)]
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    pub fn set(&mut self, bytes: usize) {
        // The counter is shared by every core, so it is left alone when nothing changes.
        if bytes != self.0 {
            USED.fetch_add(bytes.wrapping_sub(self.0), Ordering::Relaxed);
            self.0 = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
