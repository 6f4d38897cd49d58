//! From a publish to a job for each device.
//!
//! A publish to few devices stores their jobs at once. Any other stores one job for each push service, whatever the
//! number of devices. When that falls due it is replaced by the jobs of one page of devices and by a job for the rest,
//! which goes to the back of the queue. So a broadcast holds up a later message by one page at most.

use std::{collections::BTreeMap, sync::Arc};

use tabwire_common::refusal::{Cause, Refusal};

use super::{
    audience::Audience,
    content::Content,
    job::{self, Addressee, Target},
    service::{IdRange, Service},
};
use crate::{
    error::Result,
    metrics::AppMetrics,
    queue::{Queues, Source},
};

const PAGE_DEVICES: usize = 200;
/// However many audiences share a page, this many devices are read from each.
const LEAST_PER_AUDIENCE: usize = 4;

struct Page {
    /// In the order of their ids, each once.
    addressees: Vec<Addressee>,
    has_more: bool,
}

pub struct Publisher {
    pub queues: Arc<Queues>,
    pub metrics: Arc<AppMetrics>,
}

impl Publisher {
    pub async fn publish(&self, content: &Content, audiences: &[Audience]) -> Result<(), Refusal> {
        let page = self.page(audiences, IdRange::starting_after("")).await?;
        let jobs: Vec<(Service, Target)> = if page.has_more {
            Service::ALL
                .map(|service| (service, Target::Audiences { audiences: audiences.to_vec(), after: None }))
                .into()
        } else {
            page.addressees.into_iter().map(Addressee::job).collect()
        };
        if jobs.is_empty() {
            return Ok(());
        }
        // A caller that hangs up must not stop this between the write and telling the couriers.
        let queues = self.queues.clone();
        let entries = vec![job::entry(content, Source::Published, jobs)];
        let store = tokio::spawn(async move { queues.note_entries(queues.store.enqueue(entries, queues.now()).await) });
        let refused = store.await.map_err(|error| Cause::Unavailable.because(error))??;
        self.metrics.push.dropped.inc_by(refused.len() as u64);
        let Some(queue) = refused.first() else { return Ok(()) };
        let problem =
            format!("the queue {queue} is at webhooks.max_backlog or max_bytes; only some devices may get this");
        Err(Cause::RateLimited.because(problem))
    }

    /// Replaces a job for audiences with the jobs for their next page of devices.
    pub async fn expand(
        &self,
        service: Service,
        delivery: &str,
        content: &Content,
        audiences: Vec<Audience>,
        after: Option<String>,
    ) -> Result<()> {
        let mut entries = Vec::new();
        if content.ttl_at(self.queues.now()).is_some() {
            let IdRange { after: start, before } = service.ids();
            let page = self.page(&audiences, IdRange { after: after.unwrap_or(start), before }).await?;
            if let Some(last) = page.addressees.last().map(|addressee| addressee.device.clone()) {
                // Anyone can add devices to an interest, so these jobs are counted apart from the app's publishes.
                entries.push(job::entry(content, Source::Authorized, page.addressees.into_iter().map(Addressee::job)));
                let rest = (service, Target::Audiences { audiences, after: Some(last) });
                entries.extend(page.has_more.then(|| job::entry(content, Source::Published, [rest])));
            }
        }
        self.queues.store.replace(&service.queue(), delivery, entries, self.queues.now()).await
    }

    async fn page(&self, audiences: &[Audience], range: IdRange) -> Result<Page> {
        let keys: Vec<String> = audiences.iter().map(Audience::key).collect();
        let limit = (PAGE_DEVICES / keys.len().max(1)).max(LEAST_PER_AUDIENCE);
        let lists = self.queues.store.members(&keys, &range.after, &range.before, limit).await?;
        Ok(merge(audiences, lists, limit))
    }
}

/// `lists` has the first ids of each audience, up to `limit`.
fn merge(audiences: &[Audience], lists: Vec<Vec<String>>, limit: usize) -> Page {
    // Beyond the end of a list that was cut short, ids may be missing.
    let complete_up_to = lists.iter().filter_map(|list| list.get(limit - 1)).min().cloned();
    let mut users = BTreeMap::new();
    for (audience, list) in audiences.iter().zip(lists) {
        let user = if let Audience::User(user) = audience { Some(user) } else { None };
        let certain = list.into_iter().filter(|id| complete_up_to.as_ref().is_none_or(|last| id <= last));
        users.extend(certain.map(|id| (id, user)));
    }
    let has_more = complete_up_to.is_some() || users.len() > PAGE_DEVICES;
    let addressees = users.into_iter().map(|(device, user)| Addressee { device, user: user.cloned() });
    Page { addressees: addressees.take(PAGE_DEVICES).collect(), has_more }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn pages_give_each_device_of_overlapping_audiences_once() {
        let mut random = StdRng::seed_from_u64(1);
        for (count, largest, limit) in [(1, 900, 200), (3, 400, 66), (100, 30, 4), (1000, 4, 4), (5, 1, 40)] {
            let mut audience = || {
                let size = random.random_range(0..largest);
                (0..size).map(|_| format!("{:04}", random.random_range(0..2000))).collect::<BTreeSet<_>>()
            };
            let members: Vec<_> = (0..count).map(|_| audience()).collect();
            let mut reached: Vec<String> = Vec::new();
            loop {
                let after = reached.last().cloned().unwrap_or_default();
                let list = |ids: &BTreeSet<String>| ids.iter().filter(|id| **id > after).take(limit).cloned().collect();
                let page = merge(&vec![Audience::Everyone; count], members.iter().map(list).collect(), limit);
                reached.extend(page.addressees.into_iter().map(|addressee| addressee.device));
                if !page.has_more {
                    break;
                }
            }
            assert_eq!(reached, Vec::from_iter(members.into_iter().flatten().collect::<BTreeSet<_>>()));
        }
    }
}
