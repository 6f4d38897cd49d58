//! Whether two connections of one key say the same, and where the older one's streams could move to the newer.
//!
//! Either connection may lag, the newer one may begin with a greeting or a backlog, and events need be neither numbered
//! nor distinct. A connection's first event is likely to be a greeting, which says nothing about the time.

use super::tape::{Event, Position, Tape};
use crate::engine::io::UpstreamId;
use crate::engine::piece::Digest;
use crate::engine::recent::Recent;
use crate::engine::timers::{Clock, Millis, Timer};

/// The evidence that proves a broadcast. [`Comparison::weigh`] says what each common event is worth.
const PROOF: i8 = 3;
const IN_STEP: i8 = 1;
const OUT_OF_STEP: i8 = -4;
const LEAST_EVIDENCE: i8 = -12;

/// What all the comparisons of one key have shown.
#[derive(Default)]
pub struct Findings {
    /// One connection delivered an event that another should have, and did not.
    pub has_differed: bool,
    /// They went on so after starting from the same place.
    has_own_events: bool,
    /// Two connections delivered the same event with the same id, however far apart.
    has_common_ids: bool,
    /// Two connections delivered the same live event.
    pub has_agreed: bool,
    /// The longest that a response with no cursor has taken to give one. By then it has sent any snapshot.
    pub time_to_cursor: Option<Millis>,
    /// Events that some connection has delivered twice. They cannot say where in the stream a reader is.
    pub repeats: Recent<Digest, 1024>,
}

impl Findings {
    /// Whether each connection numbers events of its own, so that a cursor is no place in a common history.
    pub fn has_own_ids(&self) -> bool {
        self.has_own_events && !self.has_common_ids
    }
}

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub old: &'a Tape,
    pub new: &'a Tape,
}

/// The older streams read the old connection up to `leave`, and the new one from `join`.
pub struct Move {
    pub leave: Position,
    pub join: Position,
}

/// How far a connection has been compared with the next newer one.
pub struct Comparison {
    pub newer: UpstreamId,
    /// The first event of each that has yet to be judged.
    next_old: u64,
    next_new: u64,
    /// The old connection's first event that both delivered live.
    met_at: Option<u64>,
    evidence: i8,
    weighed_at: Millis,
    /// Since when timing alone has spoken for a broadcast.
    in_step_since: Option<Millis>,
}

impl Comparison {
    pub fn new(newer: UpstreamId) -> Self {
        Self { newer, next_old: 0, next_new: 0, met_at: None, evidence: 0, weighed_at: 0, in_step_since: None }
    }

    /// Judges each event that the other connection has delivered too, or has had the time to.
    pub fn update(&mut self, clock: &Clock, pair: Pair, findings: &mut Findings) {
        let Pair { old, new } = pair;
        for event in new.events_from(self.next_new) {
            let copy = old.find(event.digest);
            let is_known = copy.is_some() || old.first == Some(event.digest);
            findings.has_common_ids |= is_known && event.id.is_some();
            match copy {
                Some(copy) if copy.ordinal > 0 && !findings.repeats.contains(&copy.digest) => {
                    self.weigh(pair, copy, event);
                    findings.has_agreed |= self.met_at.is_some();
                }
                Some(_) => {}
                None if pair.is_catching_up(event) => {}
                None if clock.has_run(Timer::Lag, event.at) => findings.has_differed = true,
                None => break,
            }
            self.next_new = event.ordinal + 1;
        }
        let has_same_start = new.resumed_from == old.resumed_from;
        for event in old.events_from(self.next_old) {
            let is_subscribed = event.at >= new.opened_at + Timer::Lag.length();
            let is_live = is_subscribed && (has_same_start || new.resumed_from.is_empty());
            if (is_live || self.met_at.is_some_and(|met| event.ordinal > met)) && new.find(event.digest).is_none() {
                if !clock.has_run(Timer::Lag, event.at) {
                    break;
                }
                findings.has_differed = true;
                findings.has_own_events |= has_same_start && new.count() > 1;
            }
            self.next_old = event.ordinal + 1;
        }
    }

    /// One common event does not show a broadcast: a progress bar or a counter sends each request the same events, at
    /// its own pace. An event counts most if it has another ordinal on each connection, since the newer one then joined a
    /// stream that was under way. Otherwise only timing can tell, which a stalled machine fakes now and then. So that
    /// takes several events, at separate times, and one that is out of step outweighs them.
    fn weigh(&mut self, Pair { old, new }: Pair, copy: &Event, event: &Event) {
        let head_start = new.sent_at.saturating_sub(old.opened_at);
        let lags = event.at > copy.at + (head_start / 2).max(Timer::Jitter.length());
        let is_live = copy.at >= new.sent_at && !lags;
        let is_replay = event.id.is_some() && !new.resumed_from.is_empty();
        if is_live {
            self.met_at.get_or_insert(copy.ordinal);
        }
        let is_in_step = is_live && event.at.abs_diff(copy.at) <= Timer::Step.length();
        let is_separate = event.at >= self.weighed_at + Timer::Jitter.length();
        let (worth, in_step_since) = match (copy.ordinal == event.ordinal, is_in_step) {
            (false, _) if is_live => (PROOF - i8::from(event.id.is_none()), None),
            (true, true) if is_separate => (IN_STEP, self.in_step_since.or(Some(event.at))),
            (true, false) if !is_replay => (OUT_OF_STEP, None),
            _ => return,
        };
        self.weighed_at = event.at;
        self.in_step_since = in_step_since;
        self.evidence = (self.evidence + worth).clamp(LEAST_EVIDENCE, PROOF);
    }

    /// A busy worker reads two backlogs in step, an event from each in turn. So timing must hold until those have drained.
    pub fn is_proven(&self, clock: &Clock, findings: &Findings) -> bool {
        let has_lasted = |since| clock.has_run(Timer::Lag, since);
        self.evidence == PROOF && !findings.has_differed && self.in_step_since.is_none_or(has_lasted)
    }

    /// A move at an event that both have delivered, which is the last one that the older streams read.
    pub fn common_event(&self, pair: Pair, findings: &Findings) -> Option<Move> {
        let Pair { old, new } = pair;
        pair.anchors(findings).find_map(|anchor| {
            let twin = new.find(anchor.digest).filter(|twin| pair.is_same_event(anchor, twin, findings))?;
            // An earlier event may yet turn out to be a greeting that binds.
            let is_judged = findings.has_differed || (self.next_old > anchor.ordinal && self.next_new > twin.ordinal);
            let leave = anchor.end.max(old.delivered);
            let is_latest = twin.ordinal + 1 == new.count() && leave > anchor.end;
            let join = if is_latest { new.boundary_before(new.delivered)? } else { twin.end };
            let is_joinable = twin.end <= join && join <= new.delivered && new.is_boundary(join);
            (is_judged && is_joinable).then_some(Move { leave, join })
        })
    }
}

impl<'a> Pair<'a> {
    /// A move between two responses that have said exactly the same, if anything, and have nothing on its way.
    pub fn equal_so_far(self, clock: &Clock) -> Option<Move> {
        let Self { old, new } = self;
        let is_equal = old.history == new.history && old.resumed_from == new.resumed_from && old.cursor == new.cursor;
        if !is_equal || !clock.has_run(Timer::Lag, old.last_heard().max(new.last_heard())) {
            return None;
        }
        let leave = old.boundary_before(old.end()).filter(|leave| *leave >= old.delivered)?;
        Some(Move { leave, join: new.boundary_before(new.delivered)? })
    }

    /// Where to hold the older streams, if the new connection is about to catch up with them there.
    pub fn meeting_point(self, findings: &'a Findings) -> Option<Position> {
        let latest = self.new.events.back()?;
        let copy = self.old.find(latest.digest).filter(|copy| copy.ordinal > 0)?;
        let anchor = self.anchors(findings).next().filter(|anchor| anchor.at >= self.new.sent_at)?;
        let is_trailing = copy.at + Timer::Lag.length() > latest.at && self.new.find(anchor.digest).is_none();
        is_trailing.then_some(anchor.end.max(self.old.delivered))
    }

    /// Whether an event of the new connection only tells of what the old one has delivered before.
    fn is_catching_up(self, event: &Event) -> bool {
        let is_replayed = event.id.is_some() && !self.new.resumed_from.is_empty();
        // A first event that has the id of one of the older connection's is a snapshot of the stream up to there.
        let has_its_id = |other: &Event| other.id == event.id && other.ordinal > 0;
        let is_snapshot = event.ordinal == 0 && event.id.is_some() && self.old.events.iter().any(has_its_id);
        is_replayed || is_snapshot || self.old.first == Some(event.digest)
    }

    /// Without an id, equal bytes may be a look-alike that the old connection has yet to deliver. That is assumed if
    /// the old copy predates the new request. On a stream that is known to repeat, it is also assumed unless both
    /// copies follow the same event, and that is no greeting.
    fn is_same_event(self, copy: &Event, event: &Event, findings: &Findings) -> bool {
        let has_same_past = copy.follows == event.follows && copy.ordinal > 1;
        copy.id.is_some() || copy.at >= self.new.sent_at && (findings.repeats.is_empty() || has_same_past)
    }

    /// The distinctive events at which the older streams are now, or could be brought to; the latest first.
    fn anchors(self, findings: &'a Findings) -> impl Iterator<Item = &'a Event> {
        let old = self.old;
        let unread = old.events.iter().rev().take_while(|event| event.end > old.delivered).count();
        let reachable = unread + usize::from(old.is_boundary(old.delivered));
        let is_distinctive = |event: &&Event| event.ordinal > 0 && !findings.repeats.contains(&event.digest);
        old.events.iter().rev().take(reachable).filter(is_distinctive)
    }
}
