//! When the gateway's end of a link reconnects, and when it gives up. Time passes in ticks of one second.

use super::{HEARTBEAT_SECONDS, RECONNECT_SECONDS};

/// An attempt into a dead network must be over in time for the next to meet [`RECONNECT_SECONDS`].
const ATTEMPT_SECONDS: u32 = RECONNECT_SECONDS - 2;

/// Two missed heartbeats.
const SILENCE_SECONDS: u32 = 2 * HEARTBEAT_SECONDS + 2;

/// How long other servers may answer in the proxy's place before the proxy is taken to be dead.
const ABSENCE_SECONDS: u32 = 3;

/// A link with no streams gives its connection back after this long.
const IDLE_SECONDS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A request for the link is to be under way.
    Connecting,
    Open,
    /// The next attempt comes with the next tick.
    Waiting,
    /// The link is over. A new one may work.
    Closed,
    /// The link is over, and no proxy will take a new one for now.
    Absent,
}

/// Why a connection, or an attempt at one, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The proxy may well be there still.
    Network,
    /// Another server answered, as nginx does for a sidecar that has died.
    NoProxy,
    /// The proxy has no such link or no room for it, or what it sent makes no sense.
    Refused,
}

#[derive(Debug)]
pub struct Recovery {
    phase: Phase,
    resume_seconds: u32,
    has_opened: bool,
    now: u32,
    attempted_at: u32,
    heard_at: u32,
    used_at: u32,
    cut_at: Option<u32>,
    absent_at: Option<u32>,
}

impl Recovery {
    pub fn new(resume_seconds: u32) -> Self {
        Self {
            phase: Phase::Connecting,
            resume_seconds,
            has_opened: false,
            now: 0,
            attempted_at: 0,
            heard_at: 0,
            used_at: 0,
            cut_at: None,
            absent_at: None,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the proxy has had the link, so that an attempt resumes it.
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Closed | Phase::Absent)
    }

    /// Bytes of the link have arrived.
    pub fn hear(&mut self) {
        if matches!(self.phase, Phase::Connecting | Phase::Open) {
            self.phase = Phase::Open;
            self.has_opened = true;
            self.heard_at = self.now;
            self.cut_at = None;
            self.absent_at = None;
        }
    }

    /// A new stream does not wait for the next tick.
    pub fn hurry(&mut self) {
        self.used_at = self.now;
        if self.phase == Phase::Waiting {
            self.attempt();
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        if self.is_over() {
            return;
        }
        let cut_for = self.now - *self.cut_at.get_or_insert(self.now);
        self.absent_at = (failure == Failure::NoProxy).then(|| self.absent_at.unwrap_or(self.now));
        self.phase = match failure {
            Failure::Network if !self.has_opened => Phase::Closed,
            _ if !self.has_opened => Phase::Absent,
            Failure::Refused => Phase::Closed,
            _ if self.absent_at.is_some_and(|since| self.now - since >= ABSENCE_SECONDS) => Phase::Absent,
            _ if cut_for >= self.resume_seconds + RECONNECT_SECONDS => Phase::Closed,
            _ => Phase::Waiting,
        };
        // At once, unless that would be the second attempt of this second.
        if self.phase == Phase::Waiting && self.attempted_at < self.now {
            self.attempt();
        }
    }

    /// Says whether to drop the present connection or attempt, which has been silent for too long or is not needed.
    pub fn tick(&mut self, has_streams: bool) -> bool {
        self.now += 1;
        if has_streams {
            self.used_at = self.now;
        }
        match self.phase {
            Phase::Closed | Phase::Absent => {}
            _ if self.now - self.used_at >= IDLE_SECONDS => self.phase = Phase::Closed,
            Phase::Connecting => return self.now - self.attempted_at >= ATTEMPT_SECONDS,
            Phase::Open => return self.now - self.heard_at >= SILENCE_SECONDS,
            Phase::Waiting => self.attempt(),
        }
        self.is_over()
    }

    fn attempt(&mut self) {
        self.phase = Phase::Connecting;
        self.attempted_at = self.now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_link() -> Recovery {
        let mut link = Recovery::new(30);
        link.hear();
        link.tick(true);
        link
    }

    /// Fails every attempt, and counts the seconds and the attempts until the link is over.
    fn fail_until_over(link: &mut Recovery, failure: Failure) -> (u32, u32) {
        let (start, mut attempts) = (link.now, 0);
        link.fail(Failure::Network);
        while !link.is_over() {
            if link.phase() == Phase::Connecting {
                attempts += 1;
                link.fail(failure);
            } else {
                link.tick(true);
            }
        }
        (link.now - start, attempts)
    }

    #[test]
    fn a_cut_link_is_tried_once_a_second_for_as_long_as_the_proxy_keeps_it() {
        let mut link = open_link();
        assert_eq!(fail_until_over(&mut link, Failure::Network), (38, 39));
        assert_eq!(link.phase(), Phase::Closed);
    }

    #[test]
    fn a_proxy_that_others_answer_for_is_soon_absent() {
        let mut link = open_link();
        assert_eq!(fail_until_over(&mut link, Failure::NoProxy), (3, 4));
        assert_eq!(link.phase(), Phase::Absent);
    }

    #[test]
    fn a_forgotten_link_is_closed_and_a_refused_one_is_absent() {
        let (mut forgotten, mut refused) = (open_link(), Recovery::new(30));
        forgotten.fail(Failure::Refused);
        refused.fail(Failure::Refused);
        assert_eq!((forgotten.phase(), refused.phase()), (Phase::Closed, Phase::Absent));
    }

    #[test]
    fn silence_drops_the_connection_and_idleness_the_link() {
        let (mut silent, mut idle) = (open_link(), open_link());
        assert_eq!((2..).find(|_| silent.tick(true)), Some(SILENCE_SECONDS));
        assert_eq!((1..).find(|_| idle.tick(false)), Some(IDLE_SECONDS));
        assert_eq!((silent.phase(), idle.phase()), (Phase::Open, Phase::Closed));
    }
}
