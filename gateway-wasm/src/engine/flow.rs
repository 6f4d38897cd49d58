//! What is done about a reader that is slower than its stream.

use tabwire_protocol::sse::decoder::MAX_EVENT_BYTES;

use super::stream::Route;
use super::{Action, Engine, StreamId};

/// An upstream is not read while all its streams are this far behind.
pub const PAUSE_AT: usize = 1 << 20;

/// The most that is kept for one hand-over, or for one slow stream that can resume.
pub const MAX_BUFFER: usize = 4 << 20;

/// The most that is kept for a slow stream with no cursor, which would lose events if it were ended.
const MAX_BUFFER_WITHOUT_CURSOR: usize = 64 << 20;

impl Engine {
    pub(super) fn on_behind(&mut self, id: StreamId, bytes: usize) {
        let Some(index) = self.stream_index(id) else { return };
        self.streams[index].is_behind = bytes > PAUSE_AT;
        let route = self.streams[index].route;
        let can_pause = matches!(route, Route::Upstream(_))
            && self.streams.iter().all(|stream| stream.route != route || stream.is_behind);
        let stream = &mut self.streams[index];
        let buffer = if stream.can_resume() { MAX_BUFFER } else { MAX_BUFFER_WITHOUT_CURSOR };
        // A stream may finish a large event, or it would meet the same one after each reconnect.
        let limit = buffer + if stream.is_between_events() { 0 } else { MAX_EVENT_BYTES };
        if bytes > limit && !can_pause {
            stream.interrupt(self.now);
        }
    }

    /// Pauses the upstreams that no stream keeps up with, and resumes the others.
    pub(super) fn regulate(&mut self) {
        for stream in self.streams.iter_mut().filter(|stream| stream.parked.is_some()) {
            stream.is_behind = stream.unsent_bytes() > PAUSE_AT;
        }
        let is_any_behind = self.streams.iter().any(|stream| stream.is_behind);
        for upstream in &mut self.upstreams {
            let mut readers = self.streams.iter().filter(|stream| stream.reads(upstream.id));
            let must_pause = is_any_behind && readers.all(|stream| stream.is_behind);
            if must_pause != upstream.is_paused {
                upstream.is_paused = must_pause;
                self.actions.push(Action::Pause(upstream.id, must_pause));
            }
        }
    }
}
