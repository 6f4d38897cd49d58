//! One request to a server, and the streams that read it.

use std::rc::Rc;

use super::comparison::Comparison;
use super::tape::{Position, Tape};
use crate::engine::context::Context;
use crate::engine::io::{Action, Head, StreamId, UpstreamId};
use crate::engine::piece::Cutter;
use crate::engine::reply::{Reply, Route, readers};
use crate::engine::source::{Connection, Protocol};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::{Cursor, Key};

pub struct Upstream {
    pub id: UpstreamId,
    /// The stream whose request this is, once that has been sent. After a restart it waits for one to come back.
    pub owner: Option<StreamId>,
    /// It offers to take a bridge's link.
    pub is_probe: bool,
    pub protocol: Protocol,
    pub head: Option<Rc<Head>>,
    pub tape: Tape,
    pub cutter: Cutter,
    /// With the next newer upstream of its key.
    pub comparison: Option<Comparison>,
    /// When its latest byte came.
    pub heard_at: Millis,
    /// The page that last closed one of its streams since then, as an app's watchdog would do.
    pub left_by: Option<String>,
    hold: Hold,
    is_paused: bool,
}

/// Whether its streams are being kept at one event, for a newer connection to catch up.
#[derive(Clone, Copy)]
enum Hold {
    Untried,
    Since(Millis),
    FailedAt(Millis),
}

impl Upstream {
    pub fn new(cx: &mut Context, key: &Key, cursor: Cursor) -> Self {
        Self {
            id: UpstreamId(cx.next_id()),
            owner: None,
            is_probe: false,
            protocol: if key.url.starts_with("http:") { Protocol::Limited } else { Protocol::Unknown },
            head: None,
            tape: Tape::new(cx.clock.now, cursor),
            cutter: Cutter::default(),
            comparison: None,
            heard_at: cx.clock.now,
            left_by: None,
            hold: Hold::Untried,
            is_paused: false,
        }
    }

    pub fn connection<'a>(&self, key: &'a Key) -> Connection<'a> {
        Connection { id: self.id, origin: key.origin(), protocol: self.protocol, since: self.tape.opened_at }
    }

    /// Sends the request of a stream that is not parked, and has the cursor that is wanted if any of them does.
    pub fn send_if_ready(&mut self, cx: &mut Context, replies: &[Reply]) {
        if self.owner.is_some() {
            return;
        }
        let streams = || replies.iter().filter(|reply| reply.reads(self.id));
        let has_cursor = |reply: &Reply| *reply.cursor() == self.tape.cursor;
        let may_lead =
            |reply: &&Reply| reply.parked_since().is_none() && (has_cursor(reply) || !streams().any(has_cursor));
        let Some(lead @ Reply { ask, body, .. }) = streams().find(may_lead) else { return };
        let cursor = body.resume.cursor.clone();
        let request = ask.request.clone();
        cx.act(Action::Fetch { upstream: self.id, stream: ask.id, request, cursor, offer_link: self.is_probe });
        self.owner = Some(lead.id);
        self.tape = Tape::new(cx.clock.now, lead.cursor().clone());
    }

    pub fn open(&mut self, now: Millis, replies: &mut [Reply], protocol: Protocol, head: Head) {
        let head = Rc::new(head);
        self.tape.opened_at = now;
        self.protocol = protocol;
        readers(replies, self.id).for_each(|reply| reply.open(&head));
        self.head = Some(head);
    }

    /// Whether it has delivered what its server has sent, as far as anyone can know.
    pub fn is_flowing(&self) -> bool {
        self.head.is_some() && !self.is_paused
    }

    pub fn is_holding(&self) -> bool {
        matches!(self.hold, Hold::Since(_))
    }

    /// Whether all its streams could be made to read another response from its start.
    pub fn can_rewind(&self, replies: &[Reply]) -> bool {
        replies.iter().all(|reply| !reply.reads(self.id) || reply.can_rewind())
    }

    /// Whether it has had the time to deliver what only a request with no cursor brings, such as a snapshot.
    pub fn has_begun(&self, clock: &Clock, time_to_cursor: Option<Millis>) -> bool {
        let has_had = |time| self.head.is_some() && clock.has_run(Timer::Snapshot(time), self.tape.opened_at);
        self.tape.place().is_some() || time_to_cursor.is_some_and(has_had)
    }

    pub fn may_be_dead(&self, clock: &Clock, joiner: &Reply) -> bool {
        let is_reopening = self.left_by.as_ref() == Some(&joiner.client);
        clock.has_run(if is_reopening { Timer::Lag } else { Timer::Silence }, self.heard_at)
    }

    /// Has a stream read this upstream from `position`, which is on the tape.
    pub fn adopt(&self, now: Millis, reply: &mut Reply, position: Position) {
        reply.route = Route::Upstream(self.id);
        if let Some(head) = &self.head {
            reply.open(head);
            self.tape.between(position, self.tape.delivered).for_each(|piece| reply.body.read(now, piece));
        }
    }

    /// Has a stream read this upstream from its next event.
    pub fn tune_in(&self, now: Millis, reply: &mut Reply) {
        reply.body.resume.retry = self.cutter.retry().or(reply.body.resume.retry);
        self.adopt(now, reply, self.tape.delivered);
        if self.tape.delivered > 0 {
            reply.body.tune_in(self.tape.is_boundary(self.tape.delivered));
        }
    }

    pub fn deliver(&mut self, now: Millis, replies: &mut [Reply], until: Position) {
        if until > self.tape.delivered {
            for reply in readers(replies, self.id) {
                self.tape.between(self.tape.delivered, until).for_each(|piece| reply.body.read(now, piece));
            }
            self.tape.delivered = until;
        }
    }

    /// Delivers up to `anchor` and holds the streams there; or, with none or once a hold has failed, to the end.
    pub fn advance(&mut self, clock: &Clock, replies: &mut [Reply], anchor: Option<Position>) {
        let tape = &self.tape;
        let may_hold = !matches!(self.hold, Hold::FailedAt(at) if !clock.has_run(Timer::Patience, at));
        let until = match (self.hold, anchor) {
            (Hold::Since(since), Some(_)) if !clock.has_run(Timer::Lag, since) && !tape.is_full() => {
                // Comments pass until an event is waiting, as the streams may have a watchdog.
                let is_clear = tape.events.back().is_some_and(|event| event.end <= tape.delivered);
                if is_clear && tape.is_boundary(tape.end()) { tape.end() } else { tape.delivered }
            }
            (Hold::Since(_), _) => {
                self.hold = Hold::FailedAt(clock.now);
                tape.end()
            }
            (_, Some(anchor)) if may_hold => {
                self.hold = Hold::Since(clock.start(Timer::Lag));
                anchor
            }
            _ => tape.end(),
        };
        self.deliver(clock.now, replies, until);
    }

    /// Stops reading while none of its streams keeps up.
    pub fn regulate(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        let must_pause = readers(replies, self.id).all(|reply| reply.is_behind);
        if must_pause != self.is_paused {
            self.is_paused = must_pause;
            cx.act(Action::Pause(self.id, must_pause));
        }
    }
}
