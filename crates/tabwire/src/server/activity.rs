//! Whether a connection has a request under way, and for how long it has had none.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

#[derive(Clone)]
pub struct Activity(Arc<Mutex<Tally>>);

struct Tally {
    requests: usize,
    idle_since: Instant,
}

/// A request is under way until this is dropped.
pub struct Busy(Activity);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Tally { requests: 0, idle_since: Instant::now() })))
    }

    pub fn begin(&self) -> Busy {
        self.0.lock().requests += 1;
        Busy(self.clone())
    }

    /// Returns when no request has been under way for `period`.
    pub async fn idle_for(&self, period: Duration) {
        while let Some(left) = period.checked_sub(self.idle_time()) {
            sleep(left).await;
        }
    }

    fn idle_time(&self) -> Duration {
        let tally = self.0.lock();
        if tally.requests > 0 { Duration::ZERO } else { tally.idle_since.elapsed() }
    }
}

impl Busy {
    pub fn until_end_of(self, response: Response) -> Response {
        response.map(|body| holding(body, self))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut tally = self.0.0.lock();
        tally.requests -= 1;
        tally.idle_since = Instant::now();
    }
}

/// The same body, which drops `held` when it is dropped.
pub fn holding(body: Body, held: impl Send + 'static) -> Body {
    // Unlike other adapters, `map_err` keeps the body's length known.
    Body::new(body.map_err(move |error| {
        let _held = &held;
        error
    }))
}
