//! Decides what becomes of a page's request, and finds its cursor.
//!
//! A stream is served only if its cursor is known. Whenever it is not, the browser serves the stream, since it knows.

use std::mem::take;

use super::context::Context;
use super::io::{Action, Decision, Finish, Join, Resume, StreamId};
use super::recent::Recent;
use super::source::direct::{Direct, Reason};
use super::timers::{Clock, Millis, Timer};
use crate::config::Mode;
use crate::mark::Mark;

/// A page's mark that is older than this many milliseconds may have been seen by an earlier run of the worker.
const NEW_MARK_AGE: u64 = 5000;

#[derive(Default)]
pub struct Arrivals {
    pub state: State,
    pub direct: Direct,
    /// The marks that this run of the worker has met.
    pub seen: Ids,
    /// Those whose latest request was refused by its server.
    pub refused: Ids,
    /// Those whose `EventSource` the page script has closed. Its word may overtake the request.
    pub closed: Ids,
    /// Pages that may have opened an `EventSource` which the gateway did not see.
    pub early_pages: Ids,
    /// When streams began to be turned away for a newer worker.
    pub drained_at: Option<Millis>,
    /// Marks whose redirect is on its way, so that nothing is stored for them.
    issued: Ids,
    seed: u32,
    waiting: Vec<Arrival>,
    entries: Vec<Entry>,
}

type Ids = Recent<String, 4096>;

#[derive(Default, PartialEq)]
pub enum State {
    /// Storage has yet to say whether the gateway is disabled.
    #[default]
    Starting,
    On,
    Disabled,
    Unavailable(String),
}

/// A request that has been taken, and waits for storage.
struct Arrival {
    id: StreamId,
    join: Join,
    is_loading: bool,
    /// It is the first request of an `EventSource` that the page script opened in place of another.
    lacks_cursor: bool,
}

/// A request that is to get a reply.
pub struct Entry {
    pub id: StreamId,
    pub join: Join,
    /// What the reader itself has, if anything.
    pub resume: Option<Resume>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Serve,
    /// To give an `EventSource` the cursor of its mark, which its next request then has.
    Prime,
    /// To make it wait for the next worker, which an open response would keep waiting.
    Defer,
    /// Its page has closed it already.
    End,
}

impl Arrivals {
    pub fn new(seed: u32) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn is_updating(&self, clock: &Clock) -> bool {
        self.drained_at.is_some_and(|at| !clock.has_run(Timer::Update, at))
    }

    /// Whether the gateway would serve an `EventSource` that it has not refused, if it were opened again.
    pub fn would_serve(&self, mode: Option<Mode>, mark: &str) -> bool {
        self.state == State::On && mode != Some(Mode::Direct) && !self.refused.contains(&mark.into())
    }

    pub fn decide(&mut self, cx: &mut Context, join: Join) -> Decision {
        if !join.request.is_get() {
            self.direct.note(cx, &join.request, Reason::NotAGet);
            return Decision::Ignore;
        }
        let lacks_cursor = self.lacks_cursor_of_its_mark(&join);
        if let Some(id) = join.mark.as_ref().and_then(Mark::id) {
            self.seen.put(id.into());
            self.refused.take(|refused| refused == id);
        }
        let must_leave = self.must_leave(cx, &join);
        if must_leave && !lacks_cursor {
            // The browser is about to move past the stored cursor. The page script keeps that of its own marks true.
            if let Some(Mark::Worker { id }) = join.mark {
                cx.act(Action::Forget(id));
            }
            return Decision::Leave;
        }
        let id = StreamId(cx.next_id());
        if must_leave {
            self.entries.push(Entry { id, join, resume: None, purpose: Purpose::Prime });
        } else {
            self.waiting.push(Arrival { id, join, is_loading: false, lacks_cursor });
        }
        Decision::Take(id)
    }

    fn lacks_cursor_of_its_mark(&self, join: &Join) -> bool {
        let Some(mark @ Mark::Page { id, cursor }) = &join.mark else { return false };
        let is_new = mark.made_at().is_some_and(|made_at| join.date < made_at + NEW_MARK_AGE);
        is_new && !self.seen.contains(id) && !cursor.is_empty() && join.last_event_id.is_none()
    }

    fn must_leave(&mut self, cx: &mut Context, join: &Join) -> bool {
        if let Some(reason) = Reason::of(join, cx.quirks) {
            self.direct.note(cx, &join.request, reason);
            return true;
        }
        let is_off = !matches!(self.state, State::Starting | State::On);
        // Only an `EventSource` can be made to wait for the next worker.
        is_off || join.mark == Some(Mark::Native) || (self.is_updating(&cx.clock) && !join.request.like_event_source)
    }

    /// Gives the requests that are ready for a reply.
    pub fn take_entries(&mut self, cx: &mut Context) -> Vec<Entry> {
        if self.state != State::Starting {
            for arrival in take(&mut self.waiting) {
                if arrival.is_loading { self.waiting.push(arrival) } else { self.resolve(cx, arrival) }
            }
        }
        take(&mut self.entries)
    }

    fn resolve(&mut self, cx: &mut Context, arrival: Arrival) {
        if self.state != State::On {
            return self.hand_back(cx, arrival);
        }
        let Join { request, mark, last_event_id, client, date, .. } = &arrival.join;
        if let Some(cursor) = last_event_id.clone() {
            return self.enter(cx, arrival, Some(Resume { cursor, retry: None }));
        }
        if !cx.quirks.hides_cursor || !request.like_event_source {
            return self.enter(cx, arrival, None);
        }
        match mark.as_ref().and_then(Mark::id) {
            Some(id) if self.issued.take(|issued| issued == id).is_some() => self.enter(cx, arrival, None),
            Some(id) => {
                cx.act(Action::Load(arrival.id, id.into()));
                self.waiting.push(Arrival { is_loading: true, ..arrival });
            }
            None if !request.can_redirect() => self.enter(cx, arrival, None),
            // It may be the reconnect of a stream that the browser has been serving, and nothing in it would tell.
            None if mark.is_none() && self.early_pages.contains(client) => {
                self.send_to_browser(cx, &arrival, Reason::EarlyPage)
            }
            None => {
                let id = format!("{date}-{}-{}", self.seed, arrival.id.0);
                self.issued.put(id.clone());
                redirect(cx, &arrival, Some(&Mark::Worker { id }));
            }
        }
    }

    pub fn on_loaded(&mut self, cx: &mut Context, id: StreamId, stored: Option<Resume>) {
        let Some(index) = self.waiting.iter().position(|arrival| arrival.id == id) else { return };
        let arrival = self.waiting.remove(index);
        if self.state != State::On {
            self.hand_back(cx, arrival);
        } else if stored.is_some() || matches!(arrival.join.mark, Some(Mark::Page { .. })) {
            self.enter(cx, arrival, stored);
        } else {
            self.send_to_browser(cx, &arrival, Reason::UnknownCursor);
        }
    }

    fn send_to_browser(&mut self, cx: &mut Context, arrival: &Arrival, reason: Reason) {
        self.direct.note(cx, &arrival.join.request, reason);
        redirect(cx, arrival, Some(&Mark::Native));
    }

    /// It is too late to leave the request alone. But a redirect brings it here again, with the header that we may not
    /// have seen.
    fn hand_back(&mut self, cx: &mut Context, arrival: Arrival) {
        if arrival.lacks_cursor {
            self.entries.push(Entry { id: arrival.id, join: arrival.join, resume: None, purpose: Purpose::Prime });
        } else if arrival.join.request.can_redirect() {
            redirect(cx, &arrival, arrival.join.mark.as_ref());
        } else {
            cx.act(Action::Finish(arrival.id, Finish::Forward));
        }
    }

    fn enter(&mut self, cx: &Context, Arrival { id, join, .. }: Arrival, resume: Option<Resume>) {
        let mark = join.mark.as_ref();
        let purpose = if mark.and_then(Mark::id).is_some_and(|id| self.closed.contains(&id.into())) {
            Purpose::End
        } else if self.is_updating(&cx.clock) {
            Purpose::Defer
        } else if cx.quirks.decodes_cursor && resume.is_none() && mark.is_some_and(|mark| !mark.cursor().is_ascii()) {
            Purpose::Prime
        } else {
            Purpose::Serve
        };
        self.entries.push(Entry { id, join, resume, purpose });
    }
}

fn redirect(cx: &mut Context, Arrival { id, join, .. }: &Arrival, mark: Option<&Mark>) {
    let url = mark.map_or_else(|| join.request.url.clone(), |mark| mark.on(&join.request.url));
    cx.act(Action::Finish(*id, Finish::Redirect(url)));
}
