//! How much a link may have on its way. Too little, and a long round trip slows a fast stream. Too much, and a quiet
//! stream's event waits behind a queue.

use std::time::Duration;

const LEAST_BYTES: usize = 8 << 10;
const FIRST_BYTES: usize = 32 << 10;

/// The queue that is tolerated, beyond two of the quickest round trips.
const QUEUE_TIME: Duration = Duration::from_millis(40);

#[derive(Debug)]
pub struct Window {
    bytes: usize,
    quickest: Duration,
}

/// What became of one frame.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// What was unacknowledged once the frame had been added.
    pub in_flight: usize,
    /// The time until its acknowledgement.
    pub delay: Duration,
    /// Whether frames behind it are still on their way. If not, the acknowledgement itself may have been held up.
    pub is_queued: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { bytes: FIRST_BYTES, quickest: Duration::MAX }
    }
}

impl Window {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves to what the path delivers in the tolerated time, at the rate that the sample shows.
    pub fn observe(&mut self, sample: Sample) {
        let delay = sample.delay.max(Duration::from_micros(100));
        self.quickest = self.quickest.min(delay);
        let tolerated = 2 * self.quickest + QUEUE_TIME;
        // A few bytes that came quickly say little of how many more would.
        let gain = tolerated.div_duration_f64(delay).min(4.0);
        let capacity = (sample.in_flight as f64 * gain) as usize;
        if delay > tolerated && sample.is_queued {
            self.bytes = capacity.max(LEAST_BYTES);
        } else {
            self.bytes = self.bytes.max(capacity);
        }
    }

    /// A new connection may take another path. If a full window had all arrived, it was opened for want of a
    /// connection to acknowledge on, and a larger window makes that rarer.
    pub fn reconnect(&mut self, was_starved: bool) {
        self.quickest = Duration::MAX;
        if was_starved {
            self.bytes = self.bytes.saturating_mul(4);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after a second or two of a fast stream, on a path with this rate and round trip.
    fn settled(bytes_per_second: f64, round_trip: Duration) -> usize {
        let mut window = Window::default();
        for in_flight in [100].into_iter().chain([0; 12]) {
            let in_flight = if in_flight == 0 { window.bytes() } else { in_flight };
            let delay = round_trip.max(Duration::from_secs_f64(in_flight as f64 / bytes_per_second));
            window.observe(Sample { in_flight, delay, is_queued: true });
        }
        window.bytes()
    }

    #[test]
    fn it_grows_to_fill_a_long_fast_path() {
        assert!(settled(50e6, Duration::from_millis(50)) > 2_500_000);
    }

    #[test]
    fn it_keeps_the_queue_of_a_slow_path_short() {
        let queue_seconds = settled(125e3, Duration::from_millis(50)) as f64 / 125e3;
        assert!(queue_seconds < 0.2, "{queue_seconds}");
    }

    #[test]
    fn an_acknowledgement_that_was_held_up_does_not_shrink_it() {
        let mut window = Window::default();
        for delay in [Duration::from_millis(1), Duration::from_secs(20)] {
            window.observe(Sample { in_flight: 100, delay, is_queued: false });
        }
        assert_eq!(window.bytes(), FIRST_BYTES);
    }
}
