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

use crate::{
    app::App,
    courier::{Courier, LINGER},
    error::Result,
    outbox::{News, is_push_queue},
    push::Service,
};

/// How often a node with work renews the lease, or tries for it.
const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// The longest sleep before a known due time, in case the wall clock is set forward. A shared outbox that has queues
/// is also surveyed this often, because nodes of the first release announce nothing.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub async fn run(app: Arc<App>) {
    let mut dispatcher = Dispatcher {
        news: app.outbox.news(),
        app: app.clone(),
        couriers: HashMap::new(),
        tasks: JoinSet::new(),
        has_lease: false,
    };
    let mut was_failing = false;
    while !app.stopping.is_cancelled() {
        let plan = dispatcher.staff().await;
        if let Err(error) = &plan {
            if !was_failing {
                tracing::warn!(app = app.id, %error, "webhook deliveries are paused");
            }
            dispatcher.dismiss(|_| true);
        }
        was_failing = plan.is_err();
        dispatcher.wait(plan.unwrap_or(Plan::StandBy)).await;
    }
    while dispatcher.tasks.join_next().await.is_some() {}
    if let Err(error) = dispatcher.release_lease().await {
        tracing::debug!(app = app.id, %error, "the webhook lease is left to expire");
    }
}

enum Plan {
    /// Look again at this time, or when something changes.
    Watch(Option<Time>),
    /// There is work that this node cannot do now. Try again soon, however much changes meanwhile.
    StandBy,
}

struct Dispatcher {
    app: Arc<App>,
    news: BoxStream<'static, News>,
    couriers: HashMap<String, AbortHandle>,
    tasks: JoinSet<()>,
    has_lease: bool,
}

impl Dispatcher {
    async fn staff(&mut self) -> Result<Plan> {
        let app = self.app.clone();
        let queues = Self::survey(&app).await?;
        let now = app.now();
        self.dismiss(|id| !queues.contains_key(id));
        let due_soon = queues.iter().filter(|(_, next)| next.is_some_and(|next| next <= now + LINGER));
        let due_soon: Vec<&String> = due_soon.map(|(queue, _)| queue).collect();

        if due_soon.is_empty() && self.couriers.is_empty() {
            self.release_lease().await?;
            let first = queues.values().flatten().map(|&next| next - LINGER);
            let recheck = (app.outbox.is_shared() && !queues.is_empty()).then(|| now + LONGEST_SLEEP);
            return Ok(Plan::Watch(first.chain(recheck).min()));
        }
        self.has_lease = app.outbox.hold_lease().await?;
        if !self.has_lease {
            self.dismiss(|_| true);
            return Ok(Plan::StandBy);
        }
        for queue in due_soon {
            let woken = app.couriers.lock().entry(queue.clone()).or_default().clone();
            woken.notify_one();
            let start = || self.tasks.spawn(Courier::new(app.clone(), queue.clone()).run(woken));
            self.couriers.entry(queue.clone()).or_insert_with(start);
        }
        Ok(Plan::Watch(Some(now + RENEW_INTERVAL)))
    }

    /// When each queue next has something to send. It also sets the gauges, on every node.
    async fn survey(app: &App) -> Result<HashMap<String, Option<Time>>> {
        if app.outbox.is_shared() {
            app.directory.forget().await;
        }
        let endpoints = app.endpoints().await?;
        let disabled: Vec<&String> = endpoints.iter().filter(|e| !e.is_enabled()).map(|e| &e.id).collect();
        let mut queues: Vec<String> = endpoints.iter().map(|endpoint| endpoint.id.clone()).collect();
        if app.push().is_some() {
            queues.extend(Service::ALL.map(Service::queue));
        }
        let work = if queues.is_empty() { Vec::new() } else { app.outbox.survey(queues.clone()).await? };

        let backlog = |of_push: bool| {
            let chosen = queues.iter().zip(&work).filter(|(queue, _)| is_push_queue(queue) == of_push);
            chosen.map(|(_, work)| work.backlog).sum()
        };
        app.metrics.webhooks.backlog.set(backlog(false));
        app.metrics.push.backlog.set(backlog(true));
        app.metrics.disabled_endpoints.set(disabled.len() as i64);

        let mut times = HashMap::new();
        for (queue, work) in queues.into_iter().zip(work) {
            let next = work.next.filter(|_| !disabled.contains(&&queue));
            times.insert(queue, next);
        }
        Ok(times)
    }

    async fn wait(&mut self, plan: Plan) {
        let app = self.app.clone();
        let (until, is_watching) = match plan {
            Plan::Watch(until) => (until, true),
            Plan::StandBy => (Some(app.now() + RENEW_INTERVAL), false),
        };
        while until.is_none_or(|until| app.now() < until) {
            let nap = until.map(|until| until.since(app.now()).min(LONGEST_SLEEP));
            tokio::select! {
                Some(news) = self.news.next() => match news {
                    News::Changed(queues) => queues.iter().for_each(|queue| app.wake(queue)),
                    News::Missed => app.new_work.notify_one(),
                },
                Some(ended) = self.tasks.join_next_with_id() => {
                    let task = ended.map_or_else(|error| error.id(), |(task, ())| task);
                    let queue = self.couriers.iter().find(|(_, courier)| courier.id() == task).map(|(id, _)| id.clone());
                    self.dismiss(|id| Some(id) == queue.as_deref());
                    return;
                }
                () = app.new_work.notified(), if is_watching => return,
                () = sleep(nap.unwrap_or_default()), if nap.is_some() => {
                    // A short wait is for the lease, which does not follow the wall clock.
                    if nap < Some(LONGEST_SLEEP) {
                        return;
                    }
                }
                () = app.stopping.cancelled() => return,
            }
        }
    }

    /// Stops couriers. What they had in flight is still due in the outbox.
    fn dismiss(&mut self, is_chosen: impl Fn(&str) -> bool) {
        for (queue, courier) in self.couriers.extract_if(|queue, _| is_chosen(queue)) {
            courier.abort();
            self.app.couriers.lock().remove(&queue);
        }
    }

    async fn release_lease(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_lease) {
            self.app.outbox.release_lease().await?;
        }
        Ok(())
    }
}
