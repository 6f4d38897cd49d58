//! A value that a reload can replace.

use std::sync::Arc;

use parking_lot::RwLock;

/// All clones see the same value.
pub struct Live<T>(Arc<RwLock<Arc<T>>>);

impl<T> Live<T> {
    pub fn load(&self) -> Arc<T> {
        self.0.read().clone()
    }

    pub fn store(&self, value: T) {
        *self.0.write() = value.into();
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(RwLock::new(value.into())))
    }
}
