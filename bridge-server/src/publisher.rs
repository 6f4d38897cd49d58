//! The one way into an app's history, for the API and for a relay.
//!
//! A task for each app gathers the publishes that are waiting into a group, which costs one commit in the log and one
//! in the webhooks' outbox. A publisher that hangs up cannot stop it between the two. A log that is far away has several
//! groups under way at once.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tabwire_outbox::{AppWebhooks, Published};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::yield_now,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    log::{Append, Follower, Log, Loss, Receipt, Verdict},
    metrics::AppMetrics,
    model::{Event, Stored},
    refusal::{Cause, Refusal, Result},
};

/// A group takes no further publish once it has this many events, or this many bytes.
const GROUP_EVENTS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;
/// How many turns of the runtime a group waits for, if each brings it more publishes.
const GATHER_TURNS: usize = 4;
/// While a group is under way, the next follows this much later, or once it has this many callers. Smaller groups would
/// cost more than their publishers gain.
const GROUP_SPACING: Duration = Duration::from_millis(1);
const ENOUGH_CALLERS: usize = 4;
/// Publishes beyond these wait in their callers.
const QUEUE_LENGTH: usize = 1024;

/// Its task ends with the last clone, or at [`Publisher::stop`].
#[derive(Clone)]
pub struct Publisher {
    pub log: Arc<dyn Log>,
    requests: mpsc::Sender<Request>,
}

enum Request {
    Publish(Vec<Append>, Caller),
    Stop(oneshot::Sender<()>),
}

struct Caller {
    events: usize,
    since: Instant,
    reply: oneshot::Sender<Result<Vec<Receipt>>>,
}

struct Group {
    batch: Vec<Append>,
    bytes: usize,
    callers: Vec<Caller>,
    _under_way: oneshot::Sender<()>,
}

struct Grouper {
    queue: mpsc::Receiver<Request>,
    follower: Arc<dyn Follower>,
    /// When the last group left, and a channel that closes when it has been answered.
    last: Option<(Instant, oneshot::Receiver<()>)>,
    /// Dropping these at the end answers them.
    stops: Vec<oneshot::Sender<()>>,
}

struct Worker {
    log: Arc<dyn Log>,
    webhooks: AppWebhooks,
    metrics: AppMetrics,
}

impl Publisher {
    pub fn start(log: Arc<dyn Log>, follower: Arc<dyn Follower>, webhooks: AppWebhooks, metrics: AppMetrics) -> Self {
        let (requests, queue) = mpsc::channel(QUEUE_LENGTH);
        let grouper = Grouper { queue, follower, last: None, stops: Vec::new() };
        tokio::spawn(Worker { log: log.clone(), webhooks, metrics }.run(grouper));
        Self { log, requests }
    }

    /// Stores all or none. Returns once the events are in the history and their webhooks in the outbox.
    pub async fn publish(&self, batch: Vec<Append>) -> Result<Vec<Receipt>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let (reply, answer) = oneshot::channel();
        let caller = Caller { events: batch.len(), since: Instant::now(), reply };
        self.requests.send(Request::Publish(batch, caller)).await.map_err(stopping)?;
        answer.await.map_err(stopping)?
    }

    /// Finishes the publishes that are queued, and refuses later ones.
    pub async fn stop(&self) {
        let (reply, stopped) = oneshot::channel();
        self.requests.send(Request::Stop(reply)).await.ok();
        stopped.await.ok();
    }
}

impl Grouper {
    /// None once the queue is closed and empty.
    async fn next(&mut self) -> Option<Group> {
        let (under_way, answered) = oneshot::channel();
        let mut group = Group { batch: Vec::new(), bytes: 0, callers: Vec::new(), _under_way: under_way };
        let first = self.queue.recv().await?;
        self.take(first, &mut group);
        if let Some((left_at, last_answered)) = self.last.take() {
            tokio::select! {
                biased;
                _ = timeout_at(left_at + GROUP_SPACING, last_answered) => {}
                () = self.take_enough(&mut group) => {}
            }
        }
        gather(&self.queue).await;
        self.follower.room().await;
        while !group.is_full()
            && let Ok(request) = self.queue.try_recv()
        {
            self.take(request, &mut group);
        }
        self.last = Some((Instant::now(), answered));
        Some(group)
    }

    async fn take_enough(&mut self, group: &mut Group) {
        while group.callers.len() < ENOUGH_CALLERS
            && !group.is_full()
            && let Some(request) = self.queue.recv().await
        {
            self.take(request, group);
        }
    }

    fn take(&mut self, request: Request, group: &mut Group) {
        match request {
            Request::Publish(batch, caller) => group.add(batch, caller),
            Request::Stop(reply) => {
                self.queue.close();
                self.stops.push(reply);
            }
        }
    }
}

impl Worker {
    async fn run(self, mut grouper: Grouper) {
        let losses = report_losses(self.log.last_loss(), self.webhooks.clone());
        let _reporting = AbortOnDropHandle::new(tokio::spawn(losses));
        let groups = stream::unfold(&mut grouper, |grouper| async { Some((grouper.next().await?, grouper)) });
        groups.for_each_concurrent(self.log.appends_at_once(), |group| self.publish(group)).await;
    }

    async fn publish(&self, group: Group) {
        if !group.batch.is_empty() {
            let outcomes = self.store(group.batch).await;
            self.answer(group.callers, outcomes);
        }
    }

    /// Fails as a whole if the log does. An item fails by itself if its webhooks were not stored.
    async fn store(&self, batch: Vec<Append>) -> Result<Vec<Result<Receipt>>> {
        let is_event: Vec<bool> = batch.iter().map(|item| matches!(item.stored, Stored::Event(_))).collect();
        let mut wanted: Vec<Option<Published>> = batch.iter().map(|item| self.for_webhooks(item)).collect();
        let receipts = self.log.append(batch).await?;
        let stored =
            receipts.iter().zip(is_event).filter(|(receipt, is_event)| *is_event && receipt.verdict == Verdict::Stored);
        self.metrics.published.inc_by(stored.count() as u64);

        let mut outcomes: Vec<_> = receipts.iter().copied().map(Ok).collect();
        // A repeat is recorded again, under its first stamp: the first attempt may have ended just here.
        for verdict in [Verdict::Stored, Verdict::Repeat] {
            let owed = receipts.iter().enumerate().filter(|(_, receipt)| receipt.verdict == verdict);
            let stamped = |(index, receipt): (usize, &Receipt)| {
                Some((index, Published { sequence: receipt.stamp, ..wanted[index].take()? }))
            };
            let (indexes, events): (Vec<usize>, Vec<Published>) = owed.filter_map(stamped).unzip();
            let recorded = match verdict {
                _ if events.is_empty() => continue,
                Verdict::Stored => self.webhooks.record(events).await,
                _ => self.webhooks.record_repeats(events).await,
            };
            if let Err(unrecorded) = recorded {
                let problem = format!("subscribers have the event, but its webhooks were not stored: {unrecorded}");
                for event in unrecorded.events {
                    outcomes[indexes[event]] = Err(Cause::Unavailable.because(&problem));
                }
            }
        }
        Ok(outcomes)
    }

    /// What the webhooks are told of an item, but for its stamp.
    fn for_webhooks(&self, item: &Append) -> Option<Published> {
        let Stored::Event(Event { channel, name, data, .. }) = &item.stored else { return None };
        self.webhooks.may_want(channel, name).then(|| Published {
            sequence: 0,
            once: item.key.is_some(),
            channel: channel.to_string(),
            name: name.clone(),
            data: data.clone(),
        })
    }

    fn answer(&self, callers: Vec<Caller>, outcomes: Result<Vec<Result<Receipt>>>) {
        let now = Instant::now();
        let mut start = 0;
        for Caller { events, since, reply } in callers {
            self.metrics.publish_seconds.observe((now - since).as_secs_f64());
            let answer = match &outcomes {
                Ok(outcomes) => outcomes[start..start + events].iter().cloned().collect(),
                Err(refusal) => Err(refusal.clone()),
            };
            reply.send(answer).ok();
            start += events;
        }
    }
}

impl Group {
    fn add(&mut self, batch: Vec<Append>, caller: Caller) {
        self.bytes += batch.iter().map(|item| item.stored.size()).sum::<usize>();
        self.batch.extend(batch);
        self.callers.push(caller);
    }

    fn is_full(&self) -> bool {
        self.batch.len() >= GROUP_EVENTS || self.bytes >= GROUP_BYTES
    }
}

/// The outbox is in the same Redis as the log, or on the same disk, and loses what that does.
async fn report_losses(mut last_loss: watch::Receiver<Option<Loss>>, webhooks: AppWebhooks) {
    last_loss.mark_changed();
    while last_loss.changed().await.is_ok() {
        if let Some(Loss { from, until }) = *last_loss.borrow_and_update() {
            webhooks.storage_lost(from, until);
        }
    }
}

/// Lets the requests that have reached the node join the queue. It waits for no timer, so a lone publish is not held up.
async fn gather(queue: &mpsc::Receiver<Request>) {
    // The runtime looks at the sockets, and then runs this task ahead of those that have a request to read.
    yield_now().await;
    for _ in 0..GATHER_TURNS {
        let waiting = queue.len();
        yield_now().await;
        if queue.len() == waiting {
            break;
        }
    }
}

fn stopping<E>(_: E) -> Refusal {
    Cause::Unavailable.because("the app is stopping")
}
