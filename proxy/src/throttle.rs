//! Bounds the rate of one kind of log line.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct Throttle {
    lines: u32,
    period: Duration,
    window: Mutex<Window>,
}

struct Window {
    start: Option<Instant>,
    written: u32,
    skipped: u64,
}

impl Throttle {
    pub const fn new(lines: u32, period: Duration) -> Self {
        Self { lines, period, window: Mutex::new(Window { start: None, written: 0, skipped: 0 }) }
    }

    /// If a line may be written now, gives the number that were skipped since the last one.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let mut window = self.window.lock();
        if window.start.is_none_or(|start| now.duration_since(start) >= self.period) {
            window.start = Some(now);
            window.written = 0;
        }
        if window.written == self.lines {
            window.skipped += 1;
            return None;
        }
        window.written += 1;
        Some(std::mem::take(&mut window.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_line_counts_those_that_were_skipped() {
        let throttle = Throttle::new(2, Duration::from_secs(10));
        let start = Instant::now();
        let admitted = [0, 1, 2, 9, 10, 11].map(|second| throttle.admit(start + Duration::from_secs(second)));
        assert_eq!(admitted, [Some(0), Some(0), None, None, Some(2), Some(0)]);
    }
}
