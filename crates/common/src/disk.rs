//! Where work that waits for the disk runs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// After work in place has taken this long, the disk counts as slow, and all work goes to the threads for a while.
const SLOW: Duration = Duration::from_millis(10);
const SLOW_PAUSE: Duration = Duration::from_secs(10);

/// A share of tokio's blocking threads. Callers are served in the order of their coming.
#[derive(Clone)]
pub struct Threads(Arc<Semaphore>);

/// Leave to run a quick commit on the runtime's own thread, since the way to another thread and back costs more than
/// the commit. One caller has it at a time, so a disk that stalls holds up one of the runtime's threads at most.
#[derive(Clone)]
pub struct InPlace {
    paused_until: Arc<Mutex<Instant>>,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let thread = self.0.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and this task goes with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl Default for InPlace {
    fn default() -> Self {
        Self { paused_until: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl InPlace {
    /// None if `work` was not run, or gave none.
    pub fn try_run<T>(&self, clock: impl Fn() -> Instant, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let start = clock();
        let mut paused_until = self.paused_until.try_lock().filter(|until| **until <= start)?;
        let value = work();
        let end = clock();
        if end - start > SLOW {
            *paused_until = end + SLOW_PAUSE;
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn work_in_place_is_for_one_at_a_time_and_pauses_after_a_stall() {
        let in_place = InPlace::default();
        let now = Cell::new(Instant::now());
        let take = |time: Duration| {
            let work = || {
                now.set(now.get() + time);
                Some(())
            };
            in_place.try_run(|| now.get(), work).is_some()
        };
        assert_eq!(in_place.try_run(|| now.get(), || Some(take(SLOW))), Some(false));
        assert!(take(SLOW) && take(2 * SLOW));
        assert!(!take(SLOW));
        now.set(now.get() + SLOW_PAUSE);
        assert!(take(SLOW));
    }
}
