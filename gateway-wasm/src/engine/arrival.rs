//! Decides what becomes of a page's request, and finds its cursor.
//!
//! A stream is served only if its cursor is known. Whenever it is not, the browser serves the stream, since it knows.

use std::mem::take;
use std::rc::Rc;

use super::group::Group;
use super::recent::Recent;
use super::status::Reason;
use super::stream::Stream;
use super::{Action, Browser, Decision, Engine, Finish, Join, Resume, StreamId};
use crate::config::Mode;
use crate::mark::Mark;

/// A page's mark that is older than this may have been seen by an earlier run of the worker.
const NEW_MARK_AGE: u64 = 5000;

#[derive(Default, PartialEq, Eq)]
pub enum State {
    /// Storage has yet to say whether the gateway is disabled.
    #[default]
    Starting,
    On,
    Disabled,
    Unavailable(String),
}

/// A request that has been taken, and waits for storage.
pub struct Arrival {
    id: StreamId,
    join: Join,
    is_loading: bool,
    /// It is taken only to be given the cursor of its mark.
    needs_primer: bool,
}

/// The ids of marks that this run of the worker has met.
#[derive(Default)]
pub struct Marks {
    seed: u32,
    /// Their redirect is on its way, so nothing is stored for them.
    issued: Ids,
    pub seen: Ids,
    /// Their latest request was refused by its server.
    pub refused: Ids,
    /// The page script has closed their `EventSource`. Its word may overtake the request.
    closed: Ids,
}

type Ids = Recent<String, 4096>;

impl Marks {
    pub fn new(seed: u32) -> Self {
        Self { seed, ..Self::default() }
    }
}

impl Engine {
    /// Whether the gateway would serve an `EventSource` that it has not refused, if it were opened again.
    pub fn would_serve(&self, mode: Option<Mode>, mark: &str) -> bool {
        self.state == State::On && mode != Some(Mode::Direct) && !self.marks.refused.contains(&mark.into())
    }

    /// A stream that closed with a mark that this run has not seen was lost along with an earlier one.
    pub fn has_seen(&self, mark: &str) -> bool {
        self.marks.seen.contains(&mark.into())
    }

    /// Other browsers cancel the response themselves.
    pub(super) fn on_closed_early(&mut self, mark: &str) {
        if self.browser != Browser::WebKit {
            return;
        }
        self.marks.closed.put(mark.into());
        for stream in self.streams.iter_mut().filter(|stream| stream.mark.as_deref() == Some(mark)) {
            stream.finish(Finish::Error);
        }
    }

    /// Why the gateway has stepped aside, if it has.
    pub(super) fn unavailability(&self) -> Option<&str> {
        match &self.state {
            State::Unavailable(reason) => Some(reason),
            _ => None,
        }
    }

    pub(super) fn on_enabled(&mut self, is_enabled: bool) {
        self.state = if is_enabled { State::On } else { State::Disabled };
        if !is_enabled {
            self.reset();
        }
    }

    pub(super) fn step_aside(&mut self, reason: String) {
        if self.unavailability().is_none() {
            self.counters.step_asides += 1;
            self.actions.push(Action::Warn(format!("{reason}. Streams use the browser's own connections.")));
        }
        self.state = State::Unavailable(reason);
    }

    pub(super) fn on_arrival(&mut self, join: Join) -> Decision {
        let is_off = !matches!(self.state, State::Starting | State::On);
        if !join.request.is_get() && (is_off || !join.is_carried) {
            self.note_direct(&join.request, Reason::NotAGet);
            return Decision::Ignore;
        }
        let needs_primer = self.lacks_cursor_of_its_mark(&join);
        if let Some(id) = join.mark.as_ref().and_then(Mark::id) {
            self.marks.seen.put(id.into());
            self.marks.refused.take(|refused| refused == id);
        }
        let must_leave = self.must_leave(&join) || is_off;
        if must_leave && !needs_primer {
            // The browser is about to move past the stored cursor. The page script keeps that of its own marks true.
            if let Some(Mark::Worker { id }) = join.mark {
                self.actions.push(Action::Forget(id));
            }
            return Decision::Leave;
        }
        if let Some(id) = self.unpark(&join).filter(|_| !must_leave) {
            return Decision::Take(id);
        }
        let id = StreamId(self.next_id());
        if must_leave {
            self.prime(id, join);
        } else {
            self.arrivals.push(Arrival { id, join, is_loading: false, needs_primer });
        }
        Decision::Take(id)
    }

    /// Whether this is the first request of an `EventSource` that the page script opened in place of another.
    fn lacks_cursor_of_its_mark(&self, join: &Join) -> bool {
        let Some(mark @ Mark::Page { id, cursor }) = &join.mark else { return false };
        let is_new = mark.made_at().is_some_and(|made_at| join.date < made_at + NEW_MARK_AGE) && !self.has_seen(id);
        is_new && !cursor.is_empty() && join.last_event_id.is_none()
    }

    fn must_leave(&mut self, Join { request, rule, mark, last_event_id, .. }: &Join) -> bool {
        if rule.mode == Some(Mode::Direct) {
            self.note_direct(request, Reason::Rule);
            return true;
        }
        if request.has_userinfo() {
            self.note_direct(request, Reason::Userinfo);
            return true;
        }
        // Chromium shows a worker an empty value in place of one that is not ASCII.
        let has_empty_header = request.key(rule).headers.iter().any(|(_, value)| value.is_empty())
            || last_event_id.as_ref().is_some_and(Vec::is_empty);
        if self.browser == Browser::Chromium && has_empty_header {
            self.note_direct(request, Reason::HiddenHeader);
            return true;
        }
        // Only an `EventSource` can be made to wait for the next worker.
        *mark == Some(Mark::Native) || (self.is_updating() && !request.like_event_source)
    }

    pub(super) fn resolve_arrivals(&mut self) {
        if self.state == State::Starting {
            return;
        }
        for arrival in take(&mut self.arrivals) {
            if arrival.is_loading { self.arrivals.push(arrival) } else { self.resolve(arrival) }
        }
    }

    fn resolve(&mut self, arrival: Arrival) {
        if self.state != State::On {
            return self.hand_back(arrival);
        }
        let Join { request, mark, last_event_id, date, .. } = &arrival.join;
        if let Some(cursor) = last_event_id.clone() {
            return self.enter(arrival, Some(Resume { cursor, retry: None }));
        }
        if self.browser != Browser::Chromium || !request.like_event_source {
            return self.enter(arrival, None);
        }
        match mark.as_ref().and_then(Mark::id) {
            Some(id) if self.marks.issued.take(|issued| issued == id).is_some() => self.enter(arrival, None),
            Some(id) => {
                self.actions.push(Action::Load(arrival.id, id.into()));
                self.arrivals.push(Arrival { is_loading: true, ..arrival });
            }
            None if request.can_redirect() => {
                let id = format!("{date}-{}-{}", self.marks.seed, arrival.id.0);
                self.marks.issued.put(id.clone());
                self.redirect(&arrival, Some(&Mark::Worker { id }));
            }
            None => self.enter(arrival, None),
        }
    }

    pub(super) fn on_loaded(&mut self, id: StreamId, stored: Option<Resume>) {
        let Some(index) = self.arrivals.iter().position(|arrival| arrival.id == id) else { return };
        let arrival = self.arrivals.remove(index);
        if self.state != State::On {
            self.hand_back(arrival);
        } else if stored.is_some() || matches!(arrival.join.mark, Some(Mark::Page { .. })) {
            self.enter(arrival, stored);
        } else {
            self.note_direct(&arrival.join.request, Reason::UnknownCursor);
            self.redirect(&arrival, Some(&Mark::Native));
        }
    }

    /// It is too late to leave the request alone. But a redirect brings it here again, with the header that we may not
    /// have seen.
    fn hand_back(&mut self, arrival: Arrival) {
        if arrival.needs_primer {
            self.prime(arrival.id, arrival.join);
        } else if arrival.join.request.can_redirect() {
            self.redirect(&arrival, arrival.join.mark.as_ref());
        } else {
            self.actions.push(Action::Finish(arrival.id, Finish::Forward));
        }
    }

    fn redirect(&mut self, Arrival { id, join, .. }: &Arrival, mark: Option<&Mark>) {
        let url = mark.map_or_else(|| join.request.url.clone(), |mark| mark.on(&join.request.url));
        self.actions.push(Action::Finish(*id, Finish::Redirect(url)));
    }

    /// Gives an `EventSource` the cursor of its mark, so that the browser can serve its next request.
    fn prime(&mut self, id: StreamId, join: Join) {
        self.add_stream(id, join, None).end_for_retry();
    }

    /// `resume` is what the reader itself has, if anything.
    fn enter(&mut self, Arrival { id, join, .. }: Arrival, resume: Option<Resume>) {
        let is_updating = self.is_updating();
        let is_webkit = self.browser == Browser::WebKit;
        let is_closed = join.mark.as_ref().and_then(Mark::id).is_some_and(|id| self.marks.closed.contains(&id.into()));
        let stream = self.add_stream(id, join, resume);
        if is_closed {
            stream.finish(Finish::Error);
        } else if is_updating {
            // An open response would keep the next worker waiting.
            stream.end_for_retry();
            stream.delay_retry();
        } else if is_webkit && stream.reader_lacks_cursor && !stream.resume.cursor.is_ascii() {
            // WebKit lets script pass such a header on, but not make one.
            stream.end_for_retry();
        }
    }

    fn add_stream(&mut self, id: StreamId, join: Join, resume: Option<Resume>) -> &mut Stream {
        let key = join.request.key(&join.rule);
        let known = self.streams.iter().find(|stream| stream.group.key == key).map(|stream| stream.group.clone());
        let group = known.unwrap_or_else(|| {
            let group = Group::new(key, &join);
            group.is_one_shot.set(self.one_shot_keys.contains(&group.hash()));
            Rc::new(group)
        });
        for earlier in &mut self.streams {
            earlier.has_twin |= earlier.client == join.client && Rc::ptr_eq(&earlier.group, &group);
        }
        let index = self.streams.partition_point(|stream| stream.id < id);
        self.streams.insert(index, Stream::new(self.now, id, join, resume, group, self.browser));
        &mut self.streams[index]
    }
}
