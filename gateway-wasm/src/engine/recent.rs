//! A short memory.

use std::collections::VecDeque;

/// The last `N` items that were put in it.
pub struct Recent<T, const N: usize>(VecDeque<T>);

impl<T, const N: usize> Default for Recent<T, N> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: PartialEq, const N: usize> Recent<T, N> {
    pub fn put(&mut self, item: T) {
        if !self.contains(&item) {
            self.0.truncate(N - 1);
            self.0.push_front(item);
        }
    }

    pub fn contains(&self, item: &T) -> bool {
        self.0.contains(item)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().rev()
    }

    pub fn take(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let index = self.0.iter().position(is_wanted)?;
        self.0.remove(index)
    }
}
