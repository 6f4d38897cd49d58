//! When a node next has to go to Redis unasked. An app that stores nothing and has no subscribers never does.

use std::time::Duration;

use tokio::time::Instant;

use super::scripts::{UpkeepReport, UpkeepRequest};

/// Well inside `NODE_TIMEOUT_MS` in `lua/state.lua`.
const RENEWAL_PERIOD: Duration = Duration::from_secs(3);
/// The shortest time between two rounds of upkeep, unless the first left work undone.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// After an outage of Redis every node is past its deadline. Each gets this long, while Redis is seen to work, to renew.
const GRACE: Duration = Duration::from_secs(4);

pub struct Schedule {
    upkeep_at: Option<Instant>,
    /// When a node was first seen past its deadline, on this node's clock and on Redis's.
    lapse: Option<(Instant, u64)>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self { upkeep_at: Some(now), lapse: None }
    }

    pub fn next(&self) -> Option<Instant> {
        self.upkeep_at
    }

    /// The upkeep that an exchange made now should do.
    pub fn upkeep(&mut self, now: Instant) -> Option<UpkeepRequest> {
        self.upkeep_at.take_if(|at| *at <= now)?;
        let lapse = self.lapse.take_if(|(seen, _)| *seen + GRACE <= now);
        Some(UpkeepRequest { retire_before: lapse.map_or(0, |(_, at)| at) })
    }

    pub fn upkeep_done(&mut self, report: &UpkeepReport, holds_claims: bool, now: Instant) {
        self.lapse = report.lapsed_at.map(|at| self.lapse.unwrap_or((now, at)));
        if let Some(due_in) = report.due_in {
            self.upkeep_within(if due_in.is_zero() { due_in } else { due_in.max(UPKEEP_PERIOD) }, now);
        }
        if holds_claims {
            self.upkeep_within(RENEWAL_PERIOD, now);
        }
    }

    /// Whatever was written will expire, and may be a claim whose node must stay listed.
    pub fn log_grew(&mut self, now: Instant) {
        self.upkeep_within(UPKEEP_PERIOD, now);
    }

    fn upkeep_within(&mut self, time: Duration, now: Instant) {
        self.upkeep_at = self.upkeep_at.into_iter().chain([now + time]).min();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING_DUE: UpkeepReport = UpkeepReport { due_in: None, lapsed_at: None };

    #[test]
    fn only_a_node_with_claims_comes_back_when_nothing_is_due() {
        let now = Instant::now();
        for (holds_claims, expected) in [(false, None), (true, Some(now + RENEWAL_PERIOD))] {
            let mut schedule = Schedule::new(now);
            assert!(schedule.upkeep(now).is_some());
            schedule.upkeep_done(&NOTHING_DUE, holds_claims, now);
            assert_eq!(schedule.next(), expected);
        }
    }

    #[test]
    fn a_node_past_its_deadline_is_retired_only_after_the_grace() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        let retirements = [0, 1, 2, 3, 4, 5].map(|second| {
            let now = start + Duration::from_secs(second);
            let request = schedule.upkeep(now).unwrap();
            let lapsed = UpkeepReport { due_in: Some(UPKEEP_PERIOD), lapsed_at: Some(100 + second) };
            schedule.upkeep_done(&lapsed, false, now);
            request.retire_before
        });
        assert_eq!(retirements, [0, 0, 0, 0, 100, 0]);
    }
}
