//! Descriptors held back for when there are no others. Without one, a connection can be neither accepted nor refused,
//! and its caller waits.

use std::{
    io::stderr,
    os::fd::{AsFd, OwnedFd},
};

use tabwire_common::descriptors::Descriptors;

pub struct Reserve {
    size: usize,
    held: Vec<OwnedFd>,
}

impl Reserve {
    pub fn new(limit: Descriptors) -> Self {
        let mut reserve = Self { size: (limit.0 / 16).clamp(1, 32), held: Vec::new() };
        reserve.refill();
        reserve
    }

    /// False if it was empty.
    pub fn release(&mut self) -> bool {
        self.held.drain(..).count() > 0
    }

    /// Takes all or none. False means that descriptors are still short.
    pub fn refill(&mut self) -> bool {
        if self.held.is_empty() {
            let copies = (0..self.size).map(|_| stderr().as_fd().try_clone_to_owned());
            self.held = copies.collect::<Result<_, _>>().unwrap_or_default();
        }
        !self.held.is_empty()
    }
}
