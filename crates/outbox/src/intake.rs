//! From what the bridge reports to entries in the outbox.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tabwire_common::clock::Time;
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

use crate::{
    app::App,
    endpoint::Endpoint,
    error::Result,
    event::{self, Event},
    notice::{Kind, Notice, Published},
    outbox::{Entry, Source},
};

/// Observed events that may wait in memory for the outbox. Those that anyone can cause get half of the places.
const QUEUE_LENGTH: usize = 200_000;
/// About how many entries one write makes. The app's publishes wait for it.
const ENTRIES_PER_WRITE: usize = 256;
const RETRY_WRITE_AFTER: Duration = Duration::from_millis(500);
/// After the journal has been emptied it gathers events for this long, so that one transaction takes many.
const JOURNAL_REST: Duration = Duration::from_millis(20);
/// Beyond this many events in the journal, publishes wait for it to shorten.
const LONGEST_JOURNAL: u64 = 50_000;
const ALARM_INTERVAL: Duration = Duration::from_secs(10);

pub struct Intake {
    queue: mpsc::Sender<Event>,
    journaled: Notify,
    cache_misses: Mutex<CacheMisses>,
    /// When each full backlog, named by its endpoint, was last logged. The queue in memory is `None`.
    alarms: Mutex<HashMap<Option<String>, Time>>,
}

impl Intake {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (queue, observed) = mpsc::channel(QUEUE_LENGTH);
        (Self { queue, journaled: Notify::new(), cache_misses: Mutex::default(), alarms: Mutex::default() }, observed)
    }

    fn may_alarm(&self, endpoint: Option<&str>, now: Time) -> bool {
        let mut alarms = self.alarms.lock();
        alarms.retain(|_, raised| now.since(*raised) < ALARM_INTERVAL);
        let key = endpoint.map(str::to_owned);
        !alarms.contains_key(&key) && alarms.insert(key, now).is_none()
    }
}

pub fn observe(app: &App, notice: Notice) {
    let follows = |endpoint: &Endpoint| endpoint.follows(notice.name(), notice.channel());
    if app.directory.cached().is_some_and(|endpoints| !endpoints.iter().any(follows)) {
        return;
    }
    if notice.kind == Kind::CacheMiss && app.intake.cache_misses.lock().is_repeat(&notice) {
        return;
    }
    submit(app, notice.into_event());
}

/// Stores an event now, or leaves it to [`store_observed`] if the outbox is away.
pub async fn announce(app: &App, event: Event) {
    if store(app, &mut vec![event.clone()]).await.is_err() {
        submit(app, event);
    }
}

fn submit(app: &App, event: Event) {
    let reserved = if Source::of(&event) == Source::Anonymous { QUEUE_LENGTH / 2 } else { 0 };
    if app.intake.queue.capacity() > reserved && app.intake.queue.try_send(event).is_ok() {
        return;
    }
    app.metrics.webhooks.dropped.inc();
    if app.intake.may_alarm(None, app.now()) {
        tracing::error!(app = app.id, "too many channel events wait for the webhook outbox: dropping new ones");
    }
}

/// Stores observed events in order, through any outage of the outbox, until the app stops and none is left.
pub async fn store_observed(app: Arc<App>, mut observed: mpsc::Receiver<Event>) {
    loop {
        let mut events = Vec::new();
        tokio::select! {
            biased;
            _ = observed.recv_many(&mut events, ENTRIES_PER_WRITE) => {}
            () = app.stopping.cancelled() => return,
        }
        let mut warned = false;
        while let Err(error) = store(&app, &mut events).await {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(app = app.id, %error, "holding webhook events in memory");
            }
            sleep(RETRY_WRITE_AFTER).await;
        }
    }
}

/// Takes out of `events` those that it has stored.
async fn store(app: &App, events: &mut Vec<Event>) -> Result<()> {
    while !events.is_empty() {
        let endpoints = app.endpoints().await?;
        let count = ENTRIES_PER_WRITE.div_ceil(endpoints.len().max(1)).min(events.len());
        enqueue(app, Entry::of_all(&endpoints, &events[..count])).await?;
        events.drain(..count);
    }
    Ok(())
}

/// Whoever was present when the last process died has lost its connection, and nobody was left to say so.
pub async fn dismiss_occupants(app: &App) -> Result<()> {
    let occupants = app.outbox.occupants().await?;
    if occupants.is_empty() {
        return Ok(());
    }
    let (endpoints, now) = (app.endpoints().await?, app.now());
    let entries = occupants.iter().filter_map(|occupant| {
        let endpoint = endpoints.iter().find(|endpoint| endpoint.id == occupant.endpoint)?;
        Some(Entry::new(endpoint, &Event::departure_of(&occupant.subject, now)?))
    });
    match enqueue(app, entries.collect()).await {
        // The app must start on a full disk. They stay listed, and the next start dismisses them.
        Err(error) if error.is_full() => Ok(()),
        outcome => outcome,
    }
}

async fn enqueue(app: &App, entries: Vec<Entry>) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let receivers = Entry::queues(&entries);
    count_refused(app, app.note_write(app.outbox.enqueue(entries, app.now()).await)?);
    receivers.iter().for_each(|endpoint| app.wake(endpoint));
    Ok(())
}

/// A published event under one of the bridge's own names goes to no endpoint, so that it cannot pose as one.
pub fn is_wanted(endpoints: &[Endpoint], channel: &str, name: &str) -> bool {
    endpoints.iter().any(|endpoint| endpoint.wants(name, Some(channel))) && !event::is_built_in(name)
}

pub async fn record(app: &App, mut events: Vec<Published>) -> Result<()> {
    let endpoints = app.endpoints().await?;
    events.retain(|event| is_wanted(&endpoints, &event.channel, &event.name));
    if events.is_empty() {
        return Ok(());
    }
    count_refused(app, app.note_write(app.outbox.record(events, &endpoints, app.now()).await)?);
    app.intake.journaled.notify_one();
    // The events are safe by now, whatever becomes of this.
    while app.outbox.journaled() > LONGEST_JOURNAL && distribute(app).await.is_ok() {}
    Ok(())
}

/// Empties the journal whenever it has events, until the app stops. The next start finds what is left.
pub async fn distribute_published(app: Arc<App>) {
    let work = async {
        let mut was_failing = false;
        loop {
            if app.outbox.journaled() == 0 {
                app.intake.journaled.notified().await;
            }
            let drained = drain_journal(&app).await;
            if let Err(error) = &drained
                && !was_failing
            {
                tracing::warn!(app = app.id, %error, "published events wait in the webhook outbox's journal");
            }
            was_failing = drained.is_err();
            sleep(if was_failing { RETRY_WRITE_AFTER } else { JOURNAL_REST }).await;
        }
    };
    app.stopping.run_until_cancelled(work).await;
}

/// Distributes at least the events that are in the journal now.
pub async fn drain_journal(app: &App) -> Result<()> {
    let mut left = app.outbox.journaled();
    while left > 0 {
        left = left.saturating_sub(distribute(app).await?).min(app.outbox.journaled());
    }
    Ok(())
}

/// Gives how many events left the journal.
async fn distribute(app: &App) -> Result<u64> {
    let distribution = app.note_write(app.outbox.distribute(app.now()).await)?;
    count_refused(app, distribution.refused);
    distribution.receivers.iter().for_each(|endpoint| app.wake(endpoint));
    Ok(distribution.taken)
}

fn count_refused(app: &App, mut endpoints: Vec<String>) {
    app.metrics.webhooks.dropped.inc_by(endpoints.len() as u64);
    endpoints.dedup();
    for endpoint in endpoints.iter().filter(|endpoint| app.intake.may_alarm(Some(endpoint), app.now())) {
        tracing::error!(
            app = app.id,
            endpoint,
            max_backlog = app.config().max_backlog,
            "webhook backlog is full: dropping this endpoint's new events"
        );
    }
}

/// The sequence of each channel's last reported cache miss.
#[derive(Default)]
struct CacheMisses {
    reported: HashMap<String, u64>,
    next_sweep: u64,
}

impl CacheMisses {
    fn is_repeat(&mut self, notice: &Notice) -> bool {
        let is_recent = |reported: u64| notice.sequence < reported + event::CACHE_MISS_SPACING;
        if notice.sequence >= self.next_sweep {
            self.reported.retain(|_, reported| is_recent(*reported));
            self.next_sweep = notice.sequence + event::CACHE_MISS_SPACING;
        }
        let repeat = self.reported.get(&notice.channel).is_some_and(|&reported| is_recent(reported));
        if !repeat {
            self.reported.insert(notice.channel.clone(), notice.sequence);
        }
        repeat
    }
}
