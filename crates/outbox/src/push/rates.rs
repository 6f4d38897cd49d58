//! How fast browsers may make a node write to an app's outbox, which the app's own publishes also wait for.

use tabwire_common::{
    clock::Time,
    refusal::{Cause, Result},
};

/// Devices with a user, and those without, may each join this many audiences a second.
const JOINS_PER_SECOND: usize = 10_000;

/// What has been admitted in the current second.
#[derive(Default)]
pub struct Rates {
    second: i64,
    anonymous_registrations: u32,
    anonymous_joins: usize,
    user_joins: usize,
}

impl Rates {
    pub fn admit_anonymous_registration(&mut self, limit: u32, now: Time) -> Result<()> {
        self.advance(now);
        if self.anonymous_registrations >= limit {
            let problem = format!("this app is at push.anonymous_registrations_per_second ({limit})");
            return Err(Cause::RateLimited.because(problem));
        }
        self.anonymous_registrations += 1;
        Ok(())
    }

    pub fn admit_joins(&mut self, count: usize, has_user: bool, now: Time) -> Result<()> {
        self.advance(now);
        let joins = if has_user { &mut self.user_joins } else { &mut self.anonymous_joins };
        if *joins + count > JOINS_PER_SECOND {
            let problem = format!("this app's devices may gain {JOINS_PER_SECOND} interests a second; try again");
            return Err(Cause::RateLimited.because(problem));
        }
        *joins += count;
        Ok(())
    }

    fn advance(&mut self, now: Time) {
        let second = now.0 / 1000;
        if second != self.second {
            *self = Self { second, ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_use_up_only_their_own_second() {
        let mut rates = Rates::default();
        assert!(rates.admit_joins(JOINS_PER_SECOND, false, Time(1000)).is_ok());
        assert!(rates.admit_joins(1, false, Time(1999)).is_err());
        assert!(rates.admit_joins(0, false, Time(1999)).is_ok());
        assert!(rates.admit_joins(1, true, Time(1999)).is_ok());
        assert!(rates.admit_joins(1, false, Time(2000)).is_ok());
    }
}
