//! How fast browsers may make a node read and write an app's outbox, which the app's own publishes also wait for.

use tabwire_common::{
    clock::Time,
    refusal::{Cause, Result},
};

/// Devices with a user, and those without, may each join this many audiences a second.
const JOINS_PER_SECOND: usize = 10_000;
/// And they may each have this many bytes of devices read. Only a device above [`SMALL_DEVICE_BYTES`] counts, so that a
/// large one costs no more in a second than small ones do, and keeps none of them waiting.
const READ_BYTES_PER_SECOND: i64 = 128 << 20;
const SMALL_DEVICE_BYTES: i64 = 32 << 10;

/// What has been admitted in the current second.
#[derive(Default)]
pub struct Rates {
    second: i64,
    anonymous_registrations: u32,
    anonymous_joins: usize,
    user_joins: usize,
    anonymous_reads: i64,
    user_reads: i64,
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

    pub fn admit_read(&mut self, bytes: i64, has_user: bool, now: Time) -> Result<()> {
        if bytes <= SMALL_DEVICE_BYTES {
            return Ok(());
        }
        self.advance(now);
        let read = if has_user { &mut self.user_reads } else { &mut self.anonymous_reads };
        if *read + bytes > READ_BYTES_PER_SECOND {
            return Err(Cause::RateLimited.because("devices with this many interests are read too often; try again"));
        }
        *read += bytes;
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

    #[test]
    fn reading_a_huge_device_holds_up_no_small_one_and_no_user() {
        let mut rates = Rates::default();
        assert!(rates.admit_read(READ_BYTES_PER_SECOND, false, Time(1000)).is_ok());
        assert!(rates.admit_read(SMALL_DEVICE_BYTES + 1, false, Time(1000)).is_err());
        assert!(rates.admit_read(SMALL_DEVICE_BYTES, false, Time(1000)).is_ok());
        assert!(rates.admit_read(READ_BYTES_PER_SECOND, true, Time(1000)).is_ok());
    }
}
