//! A device as it is stored, the limits on devices, and the write that turns one record into another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tabwire_common::{
    clock::Time,
    json,
    refusal::{Cause, Refusal},
};

use super::{
    audience::{Audience, check_interest},
    subscription::Subscription,
};
use crate::{
    account::PushConfig,
    error::invalid,
    queue::{Change, Tally},
};

const MAX_INTERESTS: usize = 5000;
pub const MAX_DEVICES_PER_USER: i64 = 100;
/// Anonymous devices together may have this many interests for each of `max_anonymous_devices`.
const MEAN_ANONYMOUS_INTERESTS: i64 = 10;
/// What Redis spends on a device beside its endpoint, and on its place in an audience beside the name.
const DEVICE_BYTES: usize = 640;
const MEMBERSHIP_BYTES: usize = 256;

pub const USER_DEVICES: &str = "user_devices";
pub const ANONYMOUS_DEVICES: &str = "anonymous_devices";
const ANONYMOUS_INTERESTS: &str = "anonymous_interests";
const USER_BYTES: &str = "user_bytes";
const ANONYMOUS_BYTES: &str = "anonymous_bytes";

pub type Interests = BTreeSet<String>;

/// Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Device {
    /// Counts changes, those of its interests too, so that two at once cannot undo each other.
    revision: u32,
    /// What it counts for in its budget. One from an earlier format counts from its next change.
    #[serde(default)]
    pub bytes: i64,
    pub subscription: Subscription,
    pub user: Option<String>,
    pub created_at: Time,
}

#[derive(Clone)]
pub struct Record {
    pub device: Device,
    pub interests: Interests,
}

impl Record {
    pub fn new(subscription: Subscription, now: Time) -> Self {
        let device = Device { revision: 0, bytes: 0, subscription, user: None, created_at: now };
        Self { device, interests: Interests::new() }
    }

    pub fn with_user(mut self, user: Option<String>) -> Self {
        self.device.user = user;
        self
    }

    fn audiences(&self) -> BTreeSet<Audience> {
        let interests = self.interests.iter().cloned().map(Audience::Interest);
        interests.chain(self.device.user.clone().map(Audience::User)).chain([Audience::Everyone]).collect()
    }

    /// A name is stored twice: with the device, and as its audience's.
    fn weigh(&self) -> i64 {
        let names = self.interests.iter().chain(&self.device.user);
        let memberships: usize = names.map(|name| 2 * name.len() + MEMBERSHIP_BYTES).sum();
        (DEVICE_BYTES + self.device.subscription.endpoint.as_str().len() + memberships) as i64
    }

    /// What it adds to the counts that have limits.
    fn tallies(&self) -> [(String, i64); 3] {
        let bytes = self.device.bytes;
        match &self.device.user {
            Some(user) => [(USER_DEVICES.into(), 1), (format!("user:{user}"), 1), (USER_BYTES.into(), bytes)],
            None => [
                (ANONYMOUS_DEVICES.into(), 1),
                (ANONYMOUS_INTERESTS.into(), self.interests.len() as i64),
                (ANONYMOUS_BYTES.into(), bytes),
            ],
        }
    }
}

pub struct Quotas {
    config: PushConfig,
    user_bytes: u64,
    anonymous_bytes: u64,
}

impl Quotas {
    pub fn new(config: PushConfig, is_in_redis: bool) -> Self {
        let user_bytes = config.max_user_bytes.unwrap_or(if is_in_redis { 32 << 20 } else { 2 << 30 });
        let anonymous_bytes = config.max_anonymous_bytes.unwrap_or(if is_in_redis { 8 << 20 } else { 256 << 20 });
        Self { config, user_bytes, anonymous_bytes }
    }

    /// The write that turns one record into the other. `None` if they are the same. `expected` is the text of `before`.
    pub fn plan(
        &self,
        id: &str,
        expected: Option<String>,
        before: Option<Record>,
        mut after: Option<Record>,
    ) -> Result<Option<Change>, Refusal> {
        if let Some(record) = &mut after {
            if record.interests.len() > MAX_INTERESTS {
                let count = record.interests.len();
                return Err(invalid(format!("a device can have {MAX_INTERESTS} interests, not {count}")));
            }
            record.interests.iter().try_for_each(|interest| check_interest(interest))?;
            record.device.bytes = record.weigh();
            record.device.revision = record.device.revision.wrapping_add(1);
        }
        let was_in = before.as_ref().map(Record::audiences).unwrap_or_default();
        let is_in = after.as_ref().map(Record::audiences).unwrap_or_default();
        if was_in == is_in {
            return Ok(None);
        }
        let mut steps: BTreeMap<String, i64> = after.iter().flat_map(Record::tallies).collect();
        for (name, amount) in before.iter().flat_map(Record::tallies) {
            *steps.entry(name).or_default() -= amount;
        }
        // Giving up an interest is never refused, even to a device that is counted for the first time.
        let has_same_user = before.zip(after.as_ref()).is_some_and(|(old, new)| old.device.user == new.device.user);
        let only_shrinks = has_same_user && is_in.is_subset(&was_in);
        let tally = |(name, step): (String, i64)| Tally {
            limit: if only_shrinks { i64::MAX } else { self.limit_of(&name) },
            name,
            step,
        };
        Ok(Some(Change {
            id: id.into(),
            expected,
            parts: after.map(|Record { device, interests }| [json::write(&device), json::write(&interests)]),
            joins: is_in.difference(&was_in).map(Audience::key).collect(),
            leaves: was_in.difference(&is_in).map(Audience::key).collect(),
            tallies: steps.into_iter().map(tally).collect(),
        }))
    }

    fn limit_of(&self, tally: &str) -> i64 {
        match tally {
            USER_DEVICES => self.config.max_user_devices.into(),
            USER_BYTES => self.user_bytes.try_into().unwrap_or(i64::MAX),
            ANONYMOUS_DEVICES => self.config.max_anonymous_devices.into(),
            ANONYMOUS_BYTES => self.anonymous_bytes.try_into().unwrap_or(i64::MAX),
            ANONYMOUS_INTERESTS => i64::from(self.config.max_anonymous_devices) * MEAN_ANONYMOUS_INTERESTS,
            _ => MAX_DEVICES_PER_USER,
        }
    }

    pub fn refusal(&self, tally: &str) -> Refusal {
        let limit = self.limit_of(tally);
        Cause::RateLimited.because(match tally {
            USER_DEVICES | USER_BYTES | ANONYMOUS_DEVICES | ANONYMOUS_BYTES => {
                format!("this app is at push.max_{tally} ({limit})")
            }
            ANONYMOUS_INTERESTS => format!("push.max_anonymous_devices allows such devices {limit} interests in all"),
            _ => format!("this user has {limit} devices, which is the limit"),
        })
    }
}
