//! An app's devices: whose each is, and which interests it has.

use std::sync::Arc;

use parking_lot::Mutex;
use tabwire_common::refusal::{Cause, Refusal};

use super::{
    audience::Audience,
    device::{ANONYMOUS_DEVICES, Device, Interests, MAX_DEVICES_PER_USER, Quotas, Record, USER_DEVICES},
    rates::Rates,
    service::IdRange,
    subscription::Subscription,
    token::User,
};
use crate::{
    account::PushConfig,
    error::{Error, Result},
    queue::{Changed, Part, Queues},
};

/// How often a change starts again when another got in first.
const TRIES: usize = 20;

/// What is left out stays as it is, or as it was on the device that this one replaces.
pub struct Registration {
    pub subscription: Subscription,
    pub user: Option<User>,
    pub interests: Option<Interests>,
    /// The device that the browser had before its subscription changed.
    pub replaces: Option<String>,
}

pub(super) fn no_device() -> Refusal {
    Cause::NotFound.because("this app has no such device; register it again (with Beams' SDK, call clearAllState)")
}

pub struct Registry {
    queues: Arc<Queues>,
    quotas: Quotas,
    rates: Mutex<Rates>,
    anonymous_registrations_per_second: u32,
}

impl Registry {
    pub(super) fn new(queues: Arc<Queues>, config: PushConfig) -> Self {
        Self {
            anonymous_registrations_per_second: config.anonymous_registrations_per_second,
            quotas: Quotas::new(config, queues.store.is_shared()),
            rates: Mutex::default(),
            queues,
        }
    }

    /// Gives the device's id.
    pub async fn register(&self, registration: Registration) -> Result<String, Refusal> {
        let Registration { subscription, user, interests, replaces } = registration;
        let now = self.queues.now();
        if user.is_none() {
            self.rates.lock().admit_anonymous_registration(self.anonymous_registrations_per_second, now)?;
        }
        subscription.check(self.queues.config().allow_private_targets)?;
        let id = subscription.device_id();
        let replaces = replaces.filter(|former| *former != id);
        let mut fresh = Record::new(subscription, now);
        if let Some(former) = &replaces
            && let Some((former, _)) = self.read_for_browser(former).await?
        {
            fresh = Record { interests: former.interests, ..fresh }.with_user(former.device.user);
        }
        self.change(&id, |stored| {
            let mut record = stored.unwrap_or_else(|| fresh.clone());
            record.device.user = user.clone().map(|user| user.0).or(record.device.user);
            record.interests = interests.clone().unwrap_or(record.interests);
            Ok(Some(record))
        })
        .await?;
        if let Some(former) = replaces {
            self.delete(&former).await?;
        }
        Ok(id)
    }

    /// A device that is not there counts as deleted.
    pub async fn delete(&self, id: &str) -> Result<(), Refusal> {
        self.change_unmetered(id, |_| Ok(None)).await
    }

    pub async fn interests(&self, id: &str) -> Result<Interests, Refusal> {
        self.read_for_browser(id).await?.map(|(record, _)| record.interests).ok_or_else(no_device)
    }

    pub async fn edit_interests(&self, id: &str, edit: impl Fn(&mut Interests)) -> Result<(), Refusal> {
        self.change(id, |stored| {
            let mut record = stored.ok_or_else(no_device)?;
            edit(&mut record.interests);
            Ok(Some(record))
        })
        .await
    }

    /// Takes the device from any other user.
    pub async fn set_user(&self, id: &str, user: User) -> Result<(), Refusal> {
        self.change(id, |stored| Ok(Some(stored.ok_or_else(no_device)?.with_user(Some(user.0.clone()))))).await
    }

    /// No limit can refuse this: a device for which there is no room among the anonymous ones is deleted.
    pub async fn sign_out(&self, id: &str) -> Result<(), Refusal> {
        if self.device(id).await?.is_none_or(|device| device.user.is_none()) {
            return Ok(());
        }
        match self.change_unmetered(id, |stored| Ok(stored.map(|record| record.with_user(None)))).await {
            Ok(()) => Ok(()),
            Err(_) => self.delete(id).await,
        }
    }

    /// Deletes the user's devices.
    pub async fn delete_user(&self, user: String) -> Result<(), Refusal> {
        let audience = Audience::user(user.clone())?;
        let is_anothers = |record: &Record| record.device.user.as_ref() != Some(&user);
        for id in self.members(&audience, "", MAX_DEVICES_PER_USER as usize).await? {
            self.change_unmetered(&id, |stored| Ok(stored.filter(is_anothers))).await?;
        }
        Ok(())
    }

    pub(super) async fn members(&self, audience: &Audience, after: &str, limit: usize) -> Result<Vec<String>> {
        let range = IdRange::starting_after(after);
        Ok(self.queues.store.members(&[audience.key()], &range.after, &range.before, limit).await?.concat())
    }

    pub(super) async fn count_with_user(&self) -> Result<i64> {
        self.queues.store.tally(USER_DEVICES).await
    }

    pub(super) async fn count_anonymous(&self) -> Result<i64> {
        self.queues.store.tally(ANONYMOUS_DEVICES).await
    }

    pub(super) async fn device(&self, id: &str) -> Result<Option<Device>> {
        let text = self.queues.store.device(id, Part::Definition).await?;
        Ok(text.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The record, and its device's text as it is stored. `admit` is asked before the interests are read.
    pub(super) async fn read(
        &self,
        id: &str,
        admit: impl Fn(&Device) -> Result<(), Refusal>,
    ) -> Result<Option<(Record, String)>, Refusal> {
        let Some(text) = self.queues.store.device(id, Part::Definition).await? else { return Ok(None) };
        let device = serde_json::from_str(&text).map_err(Error::from)?;
        admit(&device)?;
        let interests = self.queues.store.device(id, Part::Interests).await?;
        let interests = serde_json::from_str(interests.as_deref().unwrap_or("[]")).map_err(Error::from)?;
        Ok(Some((Record { device, interests }, text)))
    }

    async fn read_for_browser(&self, id: &str) -> Result<Option<(Record, String)>, Refusal> {
        self.read(id, |device| self.admit_read(device)).await
    }

    fn admit_read(&self, device: &Device) -> Result<(), Refusal> {
        self.rates.lock().admit_read(device.bytes, device.user.is_some(), self.queues.now())
    }

    /// Applies `edit` to the device as it is now. `None` stands for no device, before and after.
    async fn change(&self, id: &str, edit: impl Edit) -> Result<(), Refusal> {
        self.apply(id, |device| self.admit_read(device), edit).await
    }

    /// For a change that can be made only once, and so cannot be used to keep the store busy.
    async fn change_unmetered(&self, id: &str, edit: impl Edit) -> Result<(), Refusal> {
        self.apply(id, |_| Ok(()), edit).await
    }

    async fn apply(
        &self,
        id: &str,
        admit: impl Fn(&Device) -> Result<(), Refusal>,
        edit: impl Edit,
    ) -> Result<(), Refusal> {
        for _ in 0..TRIES {
            let (before, expected) = self.read(id, &admit).await?.unzip();
            let after = edit(before.clone())?;
            let has_user = after.as_ref().is_some_and(|record| record.device.user.is_some());
            let Some(change) = self.quotas.plan(id, expected, before, after)? else { return Ok(()) };
            self.rates.lock().admit_joins(change.joins.len(), has_user, self.queues.now())?;
            match self.queues.store.change_device(change).await? {
                Changed::Done => return Ok(()),
                Changed::Conflict => {}
                Changed::AtLimit(tally) => return Err(self.quotas.refusal(&tally)),
            }
        }
        Err(Cause::RateLimited.because("the device is being changed by too many requests at once"))
    }
}

trait Edit: Fn(Option<Record>) -> Result<Option<Record>, Refusal> {}

impl<F: Fn(Option<Record>) -> Result<Option<Record>, Refusal>> Edit for F {}
