//! An app's devices: whose each is, which interests it has, and the limits on both.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tabwire_common::{
    clock::Time,
    json,
    refusal::{Cause, Refusal},
};

use super::{Audience, Config, Push, Service, Subscription, User, audience::check_interest, service::IdRange};
use crate::{
    error::{Error, Result, invalid},
    outbox::{Change, Changed, Part, Tally},
};

const MAX_INTERESTS: usize = 5000;
const MAX_DEVICES_PER_USER: i64 = 100;
/// Anonymous devices together may have this many interests for each of `max_anonymous_devices`.
const MEAN_ANONYMOUS_INTERESTS: i64 = 10;
/// How often a change starts again when another got in first.
const TRIES: usize = 20;

const USER_DEVICES: &str = "user_devices";
const ANONYMOUS_DEVICES: &str = "anonymous_devices";
const ANONYMOUS_INTERESTS: &str = "anonymous_interests";

pub type Interests = BTreeSet<String>;

/// Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Device {
    /// Counts changes, those of its interests too, so that two at once cannot undo each other.
    revision: u32,
    pub subscription: Subscription,
    pub user: Option<String>,
    pub created_at: Time,
}

/// What is left out stays as it is, or as it was on the device that this one replaces.
pub struct Registration {
    pub subscription: Subscription,
    pub user: Option<User>,
    pub interests: Option<Interests>,
    /// The device that the browser had before its subscription changed.
    pub replaces: Option<String>,
}

pub struct Counts {
    pub devices: i64,
    pub anonymous_devices: i64,
    pub backlog: i64,
}

type Record = (Device, Interests);

pub fn no_device() -> Refusal {
    Cause::NotFound.because("this app has no such device; register it again")
}

impl Push {
    /// Gives the device's id.
    pub async fn register(&self, registration: Registration) -> Result<String, Refusal> {
        let Registration { subscription, user, interests, replaces } = registration;
        if user.is_none() {
            let limit = self.config().anonymous_registrations_per_second;
            self.state.rates.lock().admit_anonymous_registration(limit, self.app.now())?;
        }
        subscription.check(self.app.config().allow_private_targets)?;
        let id = subscription.device_id();
        let replaces = replaces.filter(|former| *former != id);
        let former = match &replaces {
            Some(former) => self.load(former).await?,
            None => None,
        };
        self.change(&id, |stored| {
            let (mut device, kept) = stored.unwrap_or_else(|| {
                let user = former.as_ref().and_then(|(device, _)| device.user.clone());
                let device =
                    Device { revision: 0, subscription: subscription.clone(), user, created_at: self.app.now() };
                (device, former.as_ref().map(|(_, interests)| interests.clone()).unwrap_or_default())
            });
            device.user = user.clone().map(|user| user.0).or(device.user);
            Ok(Some((device, interests.clone().unwrap_or(kept))))
        })
        .await?;
        if let Some(former) = replaces {
            self.delete_device(&former).await?;
        }
        Ok(id)
    }

    /// A device that is not there counts as deleted.
    pub async fn delete_device(&self, id: &str) -> Result<(), Refusal> {
        self.change(id, |_| Ok(None)).await
    }

    pub async fn interests(&self, id: &str) -> Result<Interests, Refusal> {
        self.load(id).await?.map(|(_, interests)| interests).ok_or_else(no_device)
    }

    pub async fn edit_interests(&self, id: &str, edit: impl Fn(&mut Interests)) -> Result<(), Refusal> {
        self.change(id, |stored| {
            let (device, mut interests) = stored.ok_or_else(no_device)?;
            edit(&mut interests);
            Ok(Some((device, interests)))
        })
        .await
    }

    /// Takes the device from any other user.
    pub async fn set_user(&self, id: &str, user: User) -> Result<(), Refusal> {
        self.change(id, |stored| {
            let (device, interests) = stored.ok_or_else(no_device)?;
            Ok(Some((Device { user: Some(user.0.clone()), ..device }, interests)))
        })
        .await
    }

    /// No limit can refuse this: a device for which there is no room among the anonymous ones is deleted.
    pub async fn sign_out(&self, id: &str) -> Result<(), Refusal> {
        let anonymous = |(device, interests): Record| (Device { user: None, ..device }, interests);
        match self.change(id, |stored| Ok(stored.map(anonymous))).await {
            Ok(()) => Ok(()),
            Err(_) => self.delete_device(id).await,
        }
    }

    /// Deletes the user's devices.
    pub async fn delete_user(&self, user: String) -> Result<(), Refusal> {
        let audience = Audience::user(user.clone())?;
        for id in self.members(&audience, "", MAX_DEVICES_PER_USER as usize).await? {
            self.change(&id, |stored| Ok(stored.filter(|(device, _)| device.user.as_ref() != Some(&user)))).await?;
        }
        Ok(())
    }

    pub(crate) async fn members(&self, audience: &Audience, after: &str, limit: usize) -> Result<Vec<String>> {
        let range = IdRange::starting_after(after);
        Ok(self.app.outbox.members(&[audience.key()], &range.after, &range.before, limit).await?.concat())
    }

    pub(crate) async fn counts(&self) -> Result<Counts> {
        let outbox = &self.app.outbox;
        let anonymous_devices = outbox.tally(ANONYMOUS_DEVICES).await?;
        let devices = anonymous_devices + outbox.tally(USER_DEVICES).await?;
        let work = outbox.survey(Service::ALL.map(Service::queue).into()).await?;
        Ok(Counts { devices, anonymous_devices, backlog: work.iter().map(|work| work.backlog).sum() })
    }

    /// The device, and its text as it is stored.
    pub(super) async fn read(&self, id: &str) -> Result<Option<(Device, String)>> {
        let Some(text) = self.app.outbox.device(id, Part::Definition).await? else { return Ok(None) };
        Ok(Some((serde_json::from_str(&text)?, text)))
    }

    async fn read_interests(&self, id: &str) -> Result<Interests> {
        let text = self.app.outbox.device(id, Part::Interests).await?;
        text.map_or(Ok(Interests::new()), |text| serde_json::from_str(&text).map_err(Error::from))
    }

    pub(crate) async fn load(&self, id: &str) -> Result<Option<Record>> {
        let Some((device, _)) = self.read(id).await? else { return Ok(None) };
        Ok(Some((device, self.read_interests(id).await?)))
    }

    /// Applies `edit` to the device as it is now. `None` stands for no device, before and after.
    async fn change(
        &self,
        id: &str,
        edit: impl Fn(Option<Record>) -> Result<Option<Record>, Refusal>,
    ) -> Result<(), Refusal> {
        for _ in 0..TRIES {
            let (before, expected) = match self.read(id).await? {
                Some((device, text)) => (Some((device, self.read_interests(id).await?)), Some(text)),
                None => (None, None),
            };
            let after = edit(before.clone())?;
            let has_user = after.as_ref().is_some_and(|(device, _)| device.user.is_some());
            let Some(change) = plan(id, expected, before, after, self.config())? else { return Ok(()) };
            self.state.rates.lock().admit_joins(change.joins.len(), has_user, self.app.now())?;
            match self.app.outbox.change_device(change).await? {
                Changed::Done => return Ok(()),
                Changed::Conflict => {}
                Changed::AtLimit(tally) => return Err(at_limit(&tally, self.config())),
            }
        }
        Err(Cause::RateLimited.because("the device is being changed by too many requests at once"))
    }
}

/// The write that turns one record into the other. `None` if they are the same.
fn plan(
    id: &str,
    expected: Option<String>,
    before: Option<Record>,
    after: Option<Record>,
    config: &Config,
) -> Result<Option<Change>, Refusal> {
    if let Some((_, interests)) = &after {
        if interests.len() > MAX_INTERESTS {
            return Err(invalid(format!("a device can have {MAX_INTERESTS} interests, not {}", interests.len())));
        }
        interests.iter().try_for_each(|interest| check_interest(interest))?;
    }
    let was_in = audiences(before.as_ref());
    let is_in = audiences(after.as_ref());
    if was_in == is_in {
        return Ok(None);
    }
    let mut steps: BTreeMap<String, i64> = tallies(after.as_ref()).into_iter().collect();
    for (name, amount) in tallies(before.as_ref()) {
        *steps.entry(name).or_default() -= amount;
    }
    let tallies = steps.into_iter().map(|(name, step)| Tally { limit: limit_of(&name, config), name, step });
    let parts = after.map(|(device, interests)| {
        [json::write(&Device { revision: device.revision.wrapping_add(1), ..device }), json::write(&interests)]
    });
    Ok(Some(Change {
        id: id.into(),
        expected,
        parts,
        joins: is_in.difference(&was_in).map(Audience::key).collect(),
        leaves: was_in.difference(&is_in).map(Audience::key).collect(),
        tallies: tallies.collect(),
    }))
}

fn audiences(record: Option<&Record>) -> BTreeSet<Audience> {
    let Some((device, interests)) = record else { return BTreeSet::new() };
    let interests = interests.iter().cloned().map(Audience::Interest);
    interests.chain(device.user.clone().map(Audience::User)).chain([Audience::Everyone]).collect()
}

/// What a device adds to the counts that have limits.
fn tallies(record: Option<&Record>) -> Vec<(String, i64)> {
    match record {
        None => Vec::new(),
        Some((Device { user: Some(user), .. }, _)) => vec![(USER_DEVICES.into(), 1), (format!("user:{user}"), 1)],
        Some((_, interests)) => {
            vec![(ANONYMOUS_DEVICES.into(), 1), (ANONYMOUS_INTERESTS.into(), interests.len() as i64)]
        }
    }
}

fn limit_of(tally: &str, config: &Config) -> i64 {
    match tally {
        USER_DEVICES => config.max_user_devices.into(),
        ANONYMOUS_DEVICES => config.max_anonymous_devices.into(),
        ANONYMOUS_INTERESTS => i64::from(config.max_anonymous_devices) * MEAN_ANONYMOUS_INTERESTS,
        _ => MAX_DEVICES_PER_USER,
    }
}

fn at_limit(tally: &str, config: &Config) -> Refusal {
    let limit = limit_of(tally, config);
    Cause::RateLimited.because(match tally {
        USER_DEVICES => format!("this app is at push.max_user_devices ({limit})"),
        ANONYMOUS_DEVICES => format!("this app is at push.max_anonymous_devices ({limit})"),
        ANONYMOUS_INTERESTS => format!("push.max_anonymous_devices allows such devices {limit} interests in all"),
        _ => format!("this user has {limit} devices, which is the limit"),
    })
}
