//! When to give up on an endpoint.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tabwire_common::clock::Time;

use super::endpoint::{Endpoint, Reason};
use crate::{
    error::Result,
    queue::{Attempt, Outcome},
};

const FAILURES_TO_DISABLE: u32 = 20;
/// Counted from the first failure in a row, not from the last success: an idle endpoint gets the whole time too.
const PATIENCE: Duration = Duration::from_secs(72 * 60 * 60);
const GONE: u16 = 410;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub consecutive_failures: u32,
    pub failing_since: Option<Time>,
    pub last_success_at: Option<Time>,
}

impl Health {
    pub fn well_at(time: Time) -> Self {
        Self { last_success_at: Some(time), ..Self::default() }
    }

    /// Reads what the store keeps, without a run of failures that began before the endpoint was last enabled.
    pub fn of(endpoint: &Endpoint, stored: Option<&str>) -> Result<Self> {
        let health: Self = stored.map(serde_json::from_str).transpose()?.unwrap_or_default();
        if health.failing_since.is_some_and(|since| since < endpoint.enabled_at) {
            return Ok(Self { last_success_at: health.last_success_at, ..Self::default() });
        }
        Ok(health)
    }

    /// Takes in an attempt, and says why the endpoint should now be disabled, if it should.
    pub fn note(&mut self, attempt: &Attempt) -> Option<Reason> {
        if attempt.outcome == Outcome::Delivered {
            *self = Self::well_at(attempt.time);
            return None;
        }
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        let failing_for = attempt.time.since(*self.failing_since.get_or_insert(attempt.time));
        if attempt.status == Some(GONE) {
            return Some(Reason::Gone);
        }
        (self.consecutive_failures >= FAILURES_TO_DISABLE && failing_for >= PATIENCE).then_some(Reason::Failing)
    }
}
