//! Runs a courier for each queue that has work, for as long as this node holds the app's lease.
//!
//! An app with nothing due holds no lease and sleeps until it is told of a change, so that idle apps cost nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tabwire_common::clock::Time;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use super::{
    courier::{Courier, LINGER},
    queues::Queues,
    receivers::{Receivers, Schedule},
    store::News,
};
use crate::error::Result;

/// How often a node with work renews the lease, or tries for it.
const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// The longest sleep before a known due time, in case the wall clock is set forward.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub async fn run(queues: Arc<Queues>, kinds: Vec<Arc<dyn Receivers>>) {
    let mut dispatcher = Dispatcher {
        news: queues.store.news(),
        queues: queues.clone(),
        kinds,
        couriers: HashMap::new(),
        tasks: JoinSet::new(),
        has_lease: false,
    };
    let mut was_failing = false;
    while !queues.stopping.is_cancelled() {
        let plan = dispatcher.staff().await;
        if let Err(error) = &plan {
            if !was_failing {
                tracing::warn!(app = queues.app, %error, "webhook deliveries are paused");
            }
            dispatcher.dismiss(|_| true);
        }
        was_failing = plan.is_err();
        dispatcher.wait(plan.unwrap_or(Plan::StandBy)).await;
    }
    while dispatcher.tasks.join_next().await.is_some() {}
    if let Err(error) = dispatcher.release_lease().await {
        tracing::debug!(app = queues.app, %error, "the webhook lease is left to expire");
    }
}

enum Plan {
    /// Look again at this time, or when something changes.
    Watch(Option<Time>),
    /// There is work that this node cannot do now. Try again soon, however much changes meanwhile.
    StandBy,
}

struct Dispatcher {
    queues: Arc<Queues>,
    kinds: Vec<Arc<dyn Receivers>>,
    news: BoxStream<'static, News>,
    couriers: HashMap<String, AbortHandle>,
    tasks: JoinSet<()>,
    has_lease: bool,
}

impl Dispatcher {
    async fn staff(&mut self) -> Result<Plan> {
        let mut schedules: Vec<(Schedule, Arc<dyn Receivers>)> = Vec::new();
        for receivers in &self.kinds {
            schedules.extend(receivers.survey().await?.into_iter().map(|schedule| (schedule, receivers.clone())));
        }
        self.dismiss(|queue| schedules.iter().all(|(schedule, _)| schedule.queue != queue));

        let now = self.queues.now();
        let first = schedules.iter().filter_map(|(schedule, _)| schedule.next).min();
        schedules.retain(|(schedule, _)| schedule.next.is_some_and(|next| next <= now + LINGER));
        if schedules.is_empty() && self.couriers.is_empty() {
            self.release_lease().await?;
            return Ok(Plan::Watch(first.map(|first| first - LINGER)));
        }
        self.has_lease = self.queues.store.hold_lease().await?;
        if !self.has_lease {
            self.dismiss(|_| true);
            return Ok(Plan::StandBy);
        }
        for (Schedule { queue, .. }, receivers) in schedules {
            let woken = self.queues.couriers.lock().entry(queue.clone()).or_default().clone();
            woken.notify_one();
            let courier = || Courier::new(self.queues.clone(), receivers, queue.clone()).run(woken);
            self.couriers.entry(queue.clone()).or_insert_with(|| self.tasks.spawn(courier()));
        }
        Ok(Plan::Watch(Some(now + RENEW_INTERVAL)))
    }

    async fn wait(&mut self, plan: Plan) {
        let queues = self.queues.clone();
        let (until, is_watching) = match plan {
            Plan::Watch(until) => (until, true),
            Plan::StandBy => (Some(queues.now() + RENEW_INTERVAL), false),
        };
        while until.is_none_or(|until| queues.now() < until) {
            let nap = until.map(|until| until.since(queues.now()).min(LONGEST_SLEEP));
            tokio::select! {
                Some(news) = self.news.next() => match news {
                    News::Changed(names) => names.iter().for_each(|queue| queues.wake(queue)),
                    News::Missed => queues.new_work.notify_one(),
                },
                Some(ended) = self.tasks.join_next_with_id() => {
                    let task = ended.map_or_else(|error| error.id(), |(task, ())| task);
                    let queue = self.couriers.iter().find(|(_, courier)| courier.id() == task).map(|(id, _)| id.clone());
                    self.dismiss(|id| Some(id) == queue.as_deref());
                    return;
                }
                () = queues.new_work.notified(), if is_watching => return,
                () = sleep(nap.unwrap_or_default()), if nap.is_some() => {
                    // A short wait is for the lease, which does not follow the wall clock.
                    if nap < Some(LONGEST_SLEEP) {
                        return;
                    }
                }
                () = queues.stopping.cancelled() => return,
            }
        }
    }

    /// Stops couriers. What they had in flight is still due in the store.
    fn dismiss(&mut self, is_chosen: impl Fn(&str) -> bool) {
        for (queue, courier) in self.couriers.extract_if(|queue, _| is_chosen(queue)) {
            courier.abort();
            self.queues.couriers.lock().remove(&queue);
        }
    }

    async fn release_lease(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_lease) {
            self.queues.store.release_lease().await?;
        }
        Ok(())
    }
}
