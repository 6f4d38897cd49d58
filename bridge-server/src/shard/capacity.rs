//! The count of a node's long-lived connections, over all its apps, which `limits.connections` bounds.

use std::sync::Arc;

use tokio::sync::watch;

use crate::refusal::{Cause, Result};

#[derive(Clone, Default)]
pub struct Capacity(Arc<watch::Sender<usize>>);

/// Counts as one connection until it is dropped.
pub struct Permit(Capacity);

impl Capacity {
    pub fn open(&self) -> usize {
        *self.0.borrow()
    }

    /// Returns when every connection has closed.
    pub async fn emptied(&self) {
        self.0.subscribe().wait_for(|open| *open == 0).await.ok();
    }

    pub(super) fn take(&self, limit: usize) -> Result<Permit> {
        let has_room = self.0.send_if_modified(|open| {
            let has_room = *open < limit;
            *open += usize::from(has_room);
            has_room
        });
        if !has_room {
            return Err(Cause::Unavailable.because(format!("the bridge is at limits.connections, {limit}")));
        }
        Ok(Permit(self.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.send_modify(|open| *open -= 1);
    }
}
