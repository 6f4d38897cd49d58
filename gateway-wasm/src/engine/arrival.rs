//! Decides what becomes of a page's request, and finds its cursor.
//!
//! A stream is served only if its cursor is known. Whenever it is not, the browser serves the stream, since it knows.

use std::mem::take;

use super::context::Context;
use super::io::{Action, Decision, Finish, Join, Resume, StreamId};
use super::recent::Recent;
use super::reply::Reply;
use super::source::direct::{self, Direct};
use super::timers::{Clock, Millis, Timer};
use crate::config::Mode;
use crate::mark::Mark;
use crate::request::{Request, redact};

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
    /// Requests that wait to hear whether the gateway is on, and those that wait for their cursors.
    waiting: Vec<Arrival>,
    loading: Vec<Arrival>,
    ready: Vec<Reply>,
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

/// A request that has been taken, and has no reply yet.
struct Arrival {
    id: StreamId,
    join: Join,
    /// It is the first request of an `EventSource` that the page script opened in place of another.
    lacks_cursor: bool,
}

impl Arrivals {
    pub fn is_updating(&self, clock: &Clock) -> bool {
        self.drained_at.is_some_and(|at| !clock.has_run(Timer::Update, at))
    }

    /// Whether the gateway would serve an `EventSource` that it has not refused, if it were opened again.
    pub fn would_serve(&self, mode: Option<Mode>, mark: &str) -> bool {
        self.state == State::On && mode != Some(Mode::Direct) && !self.refused.contains(&mark.into())
    }

    pub fn note_mark(&mut self, id: Option<&str>) {
        if let Some(id) = id {
            self.seen.put(id.into());
            self.refused.take(|refused| refused == id);
        }
    }

    pub fn step_aside(&mut self, cx: &mut Context, reason: String) {
        if !matches!(self.state, State::Unavailable(_)) {
            cx.counters.step_asides += 1;
            cx.act(Action::Warn(format!("{reason}. Streams use the browser's own connections.")));
        }
        self.state = State::Unavailable(reason);
    }

    pub fn note_refused_preflight(&mut self, cx: &mut Context, request: &Request) {
        self.direct.note(cx.clock.now, request, "its server refuses the preflight for Last-Event-ID");
        cx.counters.step_asides += 1;
        cx.act(Action::Warn(format!(
            "{} resumes on connections of its own, because its server refuses the preflight for Last-Event-ID. \
             List that header in Access-Control-Allow-Headers to keep it shared.",
            redact(&request.url)
        )));
    }

    pub fn decide(&mut self, cx: &mut Context, join: Join) -> Decision {
        if !join.request.is_get() {
            self.direct.note(cx.clock.now, &join.request, "only a GET can be shared");
            return Decision::Ignore;
        }
        let lacks_cursor = self.lacks_cursor_of_its_mark(&join);
        self.note_mark(join.mark.as_ref().and_then(Mark::id));
        let must_leave = self.must_leave(cx, &join);
        if must_leave && !lacks_cursor {
            // The browser is about to move past the stored cursor. The page script keeps that of its own marks true.
            if let Some(Mark::Worker { id }) = join.mark {
                cx.act(Action::Forget(id));
            }
            return Decision::Leave;
        }
        let id = StreamId(cx.next_id());
        let arrival = Arrival { id, join, lacks_cursor };
        if must_leave {
            self.hand_back(cx, arrival)
        } else {
            self.waiting.push(arrival)
        }
        Decision::Take(id)
    }

    fn lacks_cursor_of_its_mark(&self, join: &Join) -> bool {
        let Some(mark @ Mark::Page { id, cursor }) = &join.mark else { return false };
        let is_new = mark.made_at().is_some_and(|made_at| join.date < made_at + NEW_MARK_AGE);
        is_new && !self.seen.contains(id) && !cursor.is_empty() && join.last_event_id.is_none()
    }

    fn must_leave(&mut self, cx: &Context, join: &Join) -> bool {
        if let Some(reason) = direct::reason(join, cx.quirks) {
            self.direct.note(cx.clock.now, &join.request, reason);
            return true;
        }
        let is_off = !matches!(self.state, State::Starting | State::On);
        // Only an `EventSource` can be made to wait for the next worker.
        is_off || join.mark == Some(Mark::Native) || (self.is_updating(&cx.clock) && !join.is_event_source())
    }

    /// Gives a reply for each request whose cursor has come to be known.
    pub fn take_replies(&mut self, cx: &mut Context) -> Vec<Reply> {
        if self.state != State::Starting {
            take(&mut self.waiting).into_iter().for_each(|arrival| self.resolve(cx, arrival));
        }
        take(&mut self.ready)
    }

    fn resolve(&mut self, cx: &mut Context, arrival: Arrival) {
        if self.state != State::On {
            return self.hand_back(cx, arrival);
        }
        let Join { request, mark, last_event_id, client, date, .. } = &arrival.join;
        if let Some(cursor) = last_event_id.clone() {
            return self.accept(cx, arrival, Some(Resume { cursor, retry: None }));
        }
        if !cx.quirks.hides_cursor || !request.like_event_source || matches!(mark, Some(Mark::Fetch { .. })) {
            return self.accept(cx, arrival, None);
        }
        match mark.as_ref().and_then(Mark::id) {
            Some(id) if self.issued.take(|issued| issued == id).is_some() => self.accept(cx, arrival, None),
            Some(id) => {
                cx.act(Action::Load(arrival.id, id.into()));
                self.loading.push(arrival);
            }
            None if !request.can_redirect() => self.accept(cx, arrival, None),
            // It may be the reconnect of a stream that the browser has been serving, and nothing in it would tell.
            None if self.early_pages.contains(client) => {
                let reason = "its page is older than the gateway, so only the browser knows its cursor";
                self.direct.note(cx.clock.now, request, reason);
                redirect(cx, &arrival, Some(&Mark::Native));
            }
            None => {
                let id = format!("{date}-{}", arrival.id.0);
                self.issued.put(id.clone());
                redirect(cx, &arrival, Some(&Mark::Worker { id }));
            }
        }
    }

    pub fn on_loaded(&mut self, cx: &mut Context, id: StreamId, stored: Option<Resume>) {
        let Some(index) = self.loading.iter().position(|arrival| arrival.id == id) else { return };
        let arrival = self.loading.remove(index);
        if self.state != State::On {
            self.hand_back(cx, arrival);
        } else if stored.is_some() || matches!(arrival.join.mark, Some(Mark::Page { .. })) {
            self.accept(cx, arrival, stored);
        } else {
            cx.counters.step_asides += 1;
            self.direct.note(cx.clock.now, &arrival.join.request, "only the browser knows its cursor");
            redirect(cx, &arrival, Some(&Mark::Native));
        }
    }

    /// It is too late to leave the request alone. But a redirect brings it here again, with the header that we may not
    /// have seen. An `EventSource` that lacks the cursor of its mark is first given that, by an empty stream.
    fn hand_back(&mut self, cx: &mut Context, arrival: Arrival) {
        if arrival.lacks_cursor {
            let mut reply = Reply::new(cx, arrival.id, arrival.join, None);
            reply.end_for_retry();
            self.ready.push(reply);
        } else if arrival.join.request.can_redirect() {
            redirect(cx, &arrival, arrival.join.mark.as_ref());
        } else {
            cx.act(Action::Finish(arrival.id, Finish::Forward));
        }
    }

    fn accept(&mut self, cx: &Context, Arrival { id, join, .. }: Arrival, resume: Option<Resume>) {
        let mut reply = Reply::new(cx, id, join, resume);
        if reply.ask.mark_id().is_some_and(|id| self.closed.contains(&id.into())) {
            reply.finish(Finish::Error);
        } else if self.is_updating(&cx.clock) {
            // An open response would keep the next worker waiting.
            reply.end_for_update();
        } else if cx.quirks.decodes_cursor && reply.ask.reader_lacks_cursor && !reply.ask.resume.cursor.is_ascii() {
            // Only the `EventSource` itself can make that header, once it has been given the cursor.
            reply.end_for_retry();
        }
        self.ready.push(reply);
    }
}

fn redirect(cx: &mut Context, Arrival { id, join, .. }: &Arrival, mark: Option<&Mark>) {
    let url = mark.map_or_else(|| join.request.url.clone(), |mark| mark.on(&join.request.url));
    cx.act(Action::Finish(*id, Finish::Redirect(url)));
}
