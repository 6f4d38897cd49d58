//! A rate limit that takes the time as an argument.

use std::time::{Duration, Instant};

use crate::refusal::{Cause, Result};

/// A token bucket. It keeps only the time at which it is full again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate(Option<Instant>);

impl Rate {
    /// Allows a second's worth at once, and then a steady rate.
    pub fn take(&mut self, per_second: u32, what: &str, now: Instant) -> Result<()> {
        self.take_many(1, per_second, per_second, what, now)
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.0.is_none_or(|full_at| full_at <= now)
    }

    pub fn take_many(&mut self, count: u32, burst: u32, per_second: u32, what: &str, now: Instant) -> Result<()> {
        let interval = Duration::from_secs(1) / per_second;
        let full_at = self.0.map_or(now, |at| at.max(now)) + interval * count;
        if full_at > now + interval * burst {
            return Err(Cause::RateLimited.because(format!("the rate limit is {per_second} {what} per second")));
        }
        self.0 = Some(full_at);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate() {
        let mut rate = Rate::default();
        let start = Instant::now();
        let mut allowed_at =
            |ms| (0..50).filter(|_| rate.take(10, "events", start + Duration::from_millis(ms)).is_ok()).count();
        assert_eq!([allowed_at(0), allowed_at(50), allowed_at(300), allowed_at(60_000)], [10, 0, 3, 10]);
    }
}
