//! How many of an origin's six connections the gateway may hold.
//!
//! That is five, which leaves one for the page. But a stream that the browser serves holds one too, and a worker can
//! neither count those nor see them end. So as the site's own origin fills up, the shell *sounds* it with a small
//! request. If that stalls, the gateway makes do with one connection less than it has.

use super::Protocol;
use crate::engine::context::Context;
use crate::engine::io::Action;
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::Request;

const SLOTS: usize = 5;

/// A stall is never put down to the gateway's own connections while it has no more than these.
const FEWEST_SLOTS: usize = 2;

/// The gateway's connections to one origin.
#[derive(Clone, Copy)]
pub struct Usage {
    pub protocol: Protocol,
    pub count: usize,
    pub slots: usize,
}

impl Usage {
    pub fn is_full(self) -> bool {
        self.protocol != Protocol::Multiplexed && self.count >= self.slots
    }

    fn may_stall(self) -> bool {
        self.protocol == Protocol::Limited && self.count > FEWEST_SLOTS
    }
}

#[derive(Default)]
pub struct Slots {
    /// The site's own origin.
    pub home: String,
    sounded_count: usize,
    /// Its slots after the latest stall, and the time of that.
    squeeze: Option<(usize, Millis)>,
}

impl Slots {
    pub fn of(&self, clock: &Clock, origin: &str) -> usize {
        let squeeze = self.squeeze.filter(|(_, at)| origin == self.home && !clock.has_run(Timer::Squeeze, *at));
        squeeze.map_or(SLOTS, |(slots, _)| slots)
    }

    pub fn note_request(&mut self, request: &Request) {
        if request.same_origin {
            self.home = Request::origin_of(&request.url).into();
            // The browser may be about to serve it.
            self.sounded_count = 0;
        }
    }

    pub fn sound(&mut self, cx: &mut Context, home: Usage) {
        if home.may_stall() && home.count > self.sounded_count {
            cx.act(Action::Sound { has_one_pool: cx.quirks.has_one_pool });
        }
        self.sounded_count = if home.may_stall() { home.count } else { 0 };
    }

    pub fn on_stalled(&mut self, now: Millis, home: Usage) {
        if home.may_stall() {
            self.squeeze = Some((home.count.min(SLOTS + 1) - 1, now));
        }
    }
}
