//! A short memory.

use std::cell::RefCell;
use std::collections::VecDeque;

/// The last `N` items that were put in it.
pub struct Recent<T, const N: usize>(RefCell<VecDeque<T>>);

impl<T, const N: usize> Default for Recent<T, N> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone, const N: usize> Recent<T, N> {
    pub fn put(&self, item: T) {
        let mut items = self.0.borrow_mut();
        if items.len() == N {
            items.pop_front();
        }
        items.push_back(item);
    }

    pub fn take(&self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = self.0.borrow_mut();
        let index = items.iter().position(is_wanted)?;
        items.remove(index)
    }

    pub fn to_vec(&self) -> Vec<T> {
        self.0.borrow().iter().cloned().collect()
    }
}
