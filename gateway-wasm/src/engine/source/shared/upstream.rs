//! One request to a server, and the streams that read it.

use std::rc::Rc;

use super::comparison::Comparison;
use super::tape::{Position, Tape};
use crate::engine::context::Context;
use crate::engine::io::{Action, Head, StreamId, UpstreamId};
use crate::engine::piece::Cutter;
use crate::engine::reply::{Reply, Route, readers};
use crate::engine::source::Protocol;
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::Request;

pub struct Upstream {
    pub id: UpstreamId,
    pub request: Rc<Request>,
    /// The stream whose request this is.
    pub owner: StreamId,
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
    /// Sends the stream's request.
    pub fn send(cx: &mut Context, reply: &mut Reply, offer_link: bool) -> Self {
        let id = UpstreamId(cx.next_id());
        let request = reply.ask.request.clone();
        let cursor = reply.body.resume.cursor.clone();
        cx.act(Action::Fetch { upstream: id, stream: reply.ask.id, request: request.clone(), cursor, offer_link });
        reply.route = Route::Upstream(id);
        Self {
            id,
            owner: reply.id,
            protocol: Protocol::of(&request, None),
            request,
            head: None,
            tape: Tape::new(cx.clock.now, reply.cursor().clone()),
            cutter: Cutter::default(),
            comparison: None,
            heard_at: cx.clock.now,
            left_by: None,
            hold: Hold::Untried,
            is_paused: false,
        }
    }

    pub fn open(&mut self, now: Millis, replies: &mut [Reply], head: Head) {
        let head = Rc::new(head);
        self.tape.opened_at = now;
        self.protocol = Protocol::of(&self.request, Some(&head));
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

    /// Whether it has had the time to deliver what only its own request brings, such as a snapshot.
    pub fn has_begun(&self, clock: &Clock) -> bool {
        self.tape.place().is_some() || self.head.is_some() && clock.has_run(Timer::Patience, self.tape.opened_at)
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
            self.tape.between(position, self.tape.delivered).for_each(|piece| reply.read(now, piece));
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
                self.tape.between(self.tape.delivered, until).for_each(|piece| reply.read(now, piece));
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
                self.hold = Hold::Since(clock.now);
                clock.has_run(Timer::Lag, clock.now);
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
