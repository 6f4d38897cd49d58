//! How each browser treats the streams that a worker serves. No feature test can tell any of this beforehand.

use super::timers::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Browser {
    Chromium,
    Firefox,
    WebKit,
}

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// It shows a worker no `Last-Event-ID` of an `EventSource`, so the gateway stores each cursor under a mark.
    pub hides_cursor: bool,
    /// It shows an empty value in place of a header that is not ASCII.
    pub blanks_headers: bool,
    /// An `EventSource` tries again after a worker's network error, even where CORS would have closed it. In other
    /// browsers it never does.
    pub retries_errors: bool,
    /// It shows `Last-Event-ID` as text, not as bytes. Script can pass on one that is not ASCII, but cannot make one.
    pub decodes_cursor: bool,
    /// It shows the `Cache-Control` that it adds to the request of an `EventSource`.
    pub shows_cache_headers: bool,
    /// It never reports a request that was cancelled before its answer, and reads the response for ever.
    pub hides_early_cancels: bool,
    /// Across origins it may send a preflight, in place of following a redirect back to the worker.
    pub preflights_redirects: bool,
    /// Its requests without credentials wait for the same six connections as those with them.
    pub has_one_pool: bool,
    /// It stops a worker 30 s after its last event, even while that serves streams.
    pub stops_idle_worker: bool,
    /// It activates a new worker only when the old one has no open response.
    pub awaits_responses: bool,
    /// It stops a worker that leaves a request unanswered for a little longer than this.
    pub head_limit: Option<Millis>,
    /// How long an `EventSource` waits to reconnect, unless its server says.
    pub default_retry: u32,
}

impl Browser {
    pub fn quirks(self) -> Quirks {
        match self {
            Self::Chromium => Quirks {
                hides_cursor: true,
                blanks_headers: true,
                retries_errors: true,
                awaits_responses: true,
                head_limit: Some(240_000),
                default_retry: 3000,
                ..Quirks::default()
            },
            Self::Firefox => Quirks { stops_idle_worker: true, default_retry: 5000, ..Quirks::default() },
            Self::WebKit => Quirks {
                decodes_cursor: true,
                shows_cache_headers: true,
                hides_early_cancels: true,
                preflights_redirects: true,
                has_one_pool: true,
                awaits_responses: true,
                head_limit: Some(55_000),
                default_retry: 3000,
                ..Quirks::default()
            },
        }
    }
}
