//! From notices to entries in the outbox.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    app::App,
    endpoint::Endpoint,
    error::Result,
    event::{self, Event},
    notice::{Kind, Notice},
    outbox::Entry,
    time::Time,
};

/// Observed events that may wait in memory for the outbox.
const QUEUE_LENGTH: usize = 200_000;
const EVENTS_PER_WRITE: usize = 256;
const RETRY_WRITE_AFTER: Duration = Duration::from_millis(500);
const ALARM_INTERVAL: Duration = Duration::from_secs(10);

pub struct Intake {
    queue: mpsc::Sender<Event>,
    cache_misses: Mutex<CacheMisses>,
    /// When each full backlog, named by its endpoint, was last logged. The queue in memory is `None`.
    alarms: Mutex<HashMap<Option<String>, Time>>,
}

impl Intake {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (queue, observed) = mpsc::channel(QUEUE_LENGTH);
        (Self { queue, cache_misses: Mutex::default(), alarms: Mutex::default() }, observed)
    }

    fn may_alarm(&self, endpoint: Option<&str>, now: Time) -> bool {
        let mut alarms = self.alarms.lock();
        alarms.retain(|_, raised| now.since(*raised) < ALARM_INTERVAL);
        let key = endpoint.map(str::to_owned);
        !alarms.contains_key(&key) && alarms.insert(key, now).is_none()
    }
}

pub fn observe(app: &App, notice: Notice) {
    if app.directory.cached().is_some_and(|endpoints| !is_followed(&notice, &endpoints)) {
        return;
    }
    if notice.kind == Kind::CacheMiss && app.intake.cache_misses.lock().is_repeat(&notice) {
        return;
    }
    if let Some(event) = notice.into_event() {
        submit(app, event);
    }
}

/// Stores an event now, or leaves it to [`run`] if the outbox is away.
pub async fn announce(app: &App, event: Event) {
    if store(app, std::slice::from_ref(&event)).await.is_err() {
        submit(app, event);
    }
}

fn submit(app: &App, event: Event) {
    if let Err(mpsc::error::TrySendError::Full(_)) = app.intake.queue.try_send(event) {
        app.metrics.dropped.inc();
        if app.intake.may_alarm(None, app.now()) {
            tracing::error!(app = app.id(), "{QUEUE_LENGTH} events wait for the webhook outbox: dropping new ones");
        }
    }
}

pub async fn record(app: &App, notices: Vec<Notice>) -> Result<()> {
    let endpoints = app.endpoints().await?;
    let followed = notices.into_iter().filter(|notice| is_followed(notice, &endpoints));
    store(app, &followed.filter_map(Notice::into_event).collect::<Vec<_>>()).await
}

/// Stores observed events in order, through any outage of the outbox, until the bridge stops and none is left.
pub async fn run(app: Arc<App>, mut observed: mpsc::Receiver<Event>) {
    let mut events = Vec::new();
    loop {
        tokio::select! {
            biased;
            _ = observed.recv_many(&mut events, EVENTS_PER_WRITE) => {}
            () = app.stopping.cancelled() => return,
        }
        let mut warned = false;
        while let Err(error) = store(&app, &events).await {
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(app = app.id(), %error, "holding webhook events in memory");
            }
            tokio::time::sleep(RETRY_WRITE_AFTER).await;
        }
        events.clear();
    }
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
    enqueue(app, entries.collect()).await
}

fn is_followed(notice: &Notice, endpoints: &[Endpoint]) -> bool {
    notice.name().is_some_and(|name| endpoints.iter().any(|endpoint| endpoint.follows(name, Some(&notice.channel))))
}

async fn store(app: &App, events: &[Event]) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let mut entries = Vec::new();
    for endpoint in app.endpoints().await?.iter() {
        let followed = events.iter().filter(|event| {
            let about_itself = event.name == event::ENDPOINT_DISABLED && event.data["endpoint_id"] == *endpoint.id;
            !about_itself && endpoint.follows(&event.name, event.channel.as_deref())
        });
        entries.extend(followed.map(|event| Entry::new(endpoint, event)));
    }
    enqueue(app, entries).await
}

async fn enqueue(app: &App, entries: Vec<Entry>) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let mut receivers: Vec<_> = entries.iter().map(|entry| entry.endpoint.clone()).collect();
    receivers.dedup();
    for endpoint in app.outbox.enqueue(entries, app.now()).await? {
        app.metrics.dropped.inc();
        if app.intake.may_alarm(Some(&endpoint), app.now()) {
            tracing::error!(
                app = app.id(),
                endpoint,
                max_backlog = app.config.max_backlog,
                "webhook backlog is full: dropping this endpoint's new events"
            );
        }
    }
    receivers.iter().for_each(|endpoint| app.wake(endpoint));
    Ok(())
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
