//! How streams end: each in the way that makes its client act as it would natively.

use super::status::Reason;
use super::stream::Stream;
use super::{Action, Browser, Engine, Failure, Finish, Millis, StreamId, UpstreamId};
use crate::request::redact;

/// How long streams are turned away for a newer worker, which may be one that chooses to wait.
const UPDATE_WAIT: Millis = 8000;

/// How long Chromium keeps a page with an open stream in the back/forward cache.
const ABSENCE: Millis = 60_000;

impl Engine {
    pub(super) fn on_left(&mut self, id: StreamId) {
        let Some(index) = self.stream_index(id) else { return };
        let stream = self.streams.remove(index);
        if let Some(upstream) = self.upstreams.iter_mut().find(|upstream| stream.reads(upstream.id)) {
            upstream.left_by = Some(stream.client);
        }
        if let Some(mark) = stream.mark {
            self.marks.seen.put(mark);
        }
    }

    pub(super) fn on_over(&mut self, index: usize, finish: &Finish) {
        self.deliver(index, self.upstreams[index].tape.end());
        let upstream = self.upstreams.remove(index);
        if *finish == Finish::Close {
            self.note_end(&upstream);
        }
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(upstream.id)) {
            stream.open_gate(self.now);
            stream.finish(finish.clone());
        }
    }

    pub(super) fn on_failed(&mut self, id: UpstreamId, failure: Failure) {
        let Some(index) = self.upstream_index(id) else { return };
        let upstream = self.upstreams.remove(index);
        if failure == Failure::CursorForbidden {
            self.note_direct(&upstream.request, Reason::Preflight);
            self.actions.push(Action::Warn(format!(
                "{} resumes on connections of its own, because its server refuses the preflight for Last-Event-ID. \
                 List that header in Access-Control-Allow-Headers to keep it shared.",
                redact(&upstream.request.url)
            )));
        }
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(id)) {
            // Chromium would retry what CORS refuses, and the others would retry nothing, if a worker reported it.
            let must_meet_it_itself = failure == Failure::Forbidden || self.browser != Browser::Chromium;
            match failure {
                _ if is_outage(stream, failure) && self.browser == Browser::Chromium => stream.finish(Finish::Error),
                _ if is_outage(stream, failure) => stream.end_for_retry(),
                Failure::Answered(_) => {
                    stream.mark.iter().for_each(|mark| self.marks.refused.put(mark.clone()));
                    stream.finish(Finish::Relay);
                }
                Failure::CursorForbidden => stream.leave_to_browser(),
                _ if must_meet_it_itself && stream.request.like_event_source && stream.request.can_redirect() => {
                    stream.leave_to_browser();
                }
                _ => stream.finish(Finish::Error),
            }
        }
    }

    /// Chromium does not cancel the streams of a page that is in the back/forward cache, which may yet return.
    pub(super) fn on_client(&mut self, client: &str, is_listed: bool) {
        for stream in self.streams.iter_mut().filter(|stream| stream.client == client) {
            stream.absent_since = if is_listed { None } else { stream.absent_since.or(Some(self.now)) };
        }
        self.end_absent_streams();
    }

    /// A stream that can resume is ended at once. Any other reads on, as a native one does.
    pub(super) fn end_absent_streams(&mut self) {
        for stream in &mut self.streams {
            let grace = if stream.can_resume() || stream.group.bridge.is_some() { 0 } else { ABSENCE };
            if stream.absent_since.is_some_and(|since| self.now >= since + grace) {
                stream.finish(Finish::Error);
            }
        }
    }

    pub(super) fn reset(&mut self) {
        self.streams.retain(|stream| stream.parked.is_none());
        for stream in self.streams.iter_mut().filter(|stream| stream.request.is_get()) {
            stream.interrupt(self.now);
        }
    }

    /// Whether every stream could be ended without losing an answer that cannot be asked for again.
    pub fn can_drain(&self) -> bool {
        self.streams.iter().all(|stream| stream.request.is_get())
    }

    pub(super) fn drain(&mut self) {
        self.updating_until = self.now + UPDATE_WAIT;
        for stream in &mut self.streams {
            if !stream.is_open() && stream.request.like_event_source {
                stream.end_for_retry();
            }
            stream.delay_retry();
            stream.finish(Finish::Error);
        }
    }

    pub(super) fn is_updating(&self) -> bool {
        self.now < self.updating_until
    }
}

/// Whether an `EventSource` should outlast this failure, because it comes from a bridge or an app behind the proxy
/// that is restarting. A gateway's error page has no CORS headers, so across origins it shows as a failed request.
fn is_outage(stream: &Stream, failure: Failure) -> bool {
    let is_bridge = stream.group.bridge.is_some();
    let is_temporary = match failure {
        Failure::Answered(status) => is_bridge && matches!(status, 502..=504),
        Failure::Unreachable | Failure::Forbidden => stream.is_carried || (is_bridge && stream.can_resume()),
        Failure::CursorForbidden => false,
    };
    is_temporary && stream.request.like_event_source
}
