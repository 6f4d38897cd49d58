//! From what the bridge reports to entries in the queues.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tabwire_common::clock::Time;
use tokio::{sync::Notify, time::sleep};

use super::{
    directory::Directory,
    endpoint::Endpoint,
    event::{self, Event},
    notice::{Kind, Notice, Published},
    routing,
};
use crate::{
    error::{Error, Result},
    metrics::AppMetrics,
    queue::{Entry, Loss, Missed, Queues, Source},
};

/// The observed events that may wait in memory for the store. Those that anyone can cause get half.
const WAITING_BYTES: usize = 128 << 20;
/// About how many routes one write makes. The app's publishes wait for it.
const ROUTES_PER_WRITE: usize = 256;
const RETRY_WRITE_AFTER: Duration = Duration::from_millis(500);
/// After the journal has been emptied it gathers events for this long, so that one transaction takes many.
const JOURNAL_REST: Duration = Duration::from_millis(20);
/// Beyond this many bytes in the journal, publishes wait for it to shorten.
const LONGEST_JOURNAL: u64 = 16 << 20;
const ALARM_INTERVAL: Duration = Duration::from_secs(10);

/// Why some published events got no webhooks.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Unrecorded {
    pub error: Error,
    /// The indexes of the events that an endpoint wanted. The others have lost nothing.
    pub events: Vec<usize>,
}

pub struct Intake {
    queues: Arc<Queues>,
    directory: Arc<Directory>,
    metrics: Arc<AppMetrics>,
    waiting: Mutex<Waiting>,
    has_waiting: Notify,
    has_journaled: Notify,
    cache_misses: Mutex<CacheMisses>,
    /// When each full backlog, named by its endpoint, was last logged. That in memory is `None`.
    alarms: Mutex<HashMap<Option<String>, Time>>,
}

/// What the store is yet to be told.
#[derive(Default)]
struct Waiting {
    events: VecDeque<Event>,
    bytes: usize,
    /// For each endpoint, the events that there was no room for here.
    missed: HashMap<String, Option<Missed>>,
    /// A time whose writes the store may have lost.
    lost: Option<(Time, Time)>,
}

impl Intake {
    pub fn new(queues: Arc<Queues>, directory: Arc<Directory>, metrics: Arc<AppMetrics>) -> Self {
        Self {
            queues,
            directory,
            metrics,
            waiting: Mutex::default(),
            has_waiting: Notify::new(),
            has_journaled: Notify::new(),
            cache_misses: Mutex::default(),
            alarms: Mutex::default(),
        }
    }

    pub fn observe(&self, notice: Notice) {
        let follows = |endpoint: &Endpoint| endpoint.follows(notice.name(), notice.channel());
        if self.directory.cached().is_some_and(|endpoints| !endpoints.iter().any(follows)) {
            return;
        }
        if notice.kind == Kind::CacheMiss && self.cache_misses.lock().is_repeat(&notice) {
            return;
        }
        self.submit(notice.into_event());
    }

    /// Leaves an event to [`Intake::store_waiting`].
    pub fn submit(&self, event: Event) {
        let limit = if routing::source(&event) == Source::Anonymous { WAITING_BYTES / 2 } else { WAITING_BYTES };
        let mut waiting = self.waiting.lock();
        self.has_waiting.notify_one();
        if waiting.bytes < limit {
            waiting.bytes += event.memory();
            waiting.events.push_back(event);
            return;
        }
        for endpoint in self.directory.last_known().unwrap_or_default().iter() {
            if endpoint.wants(&event.name, event.channel.as_deref()) {
                Missed::one(Loss::Overload, event.sequence)
                    .add_to(waiting.missed.entry(endpoint.id.clone()).or_default());
            }
        }
        self.metrics.webhooks.dropped.inc();
        if self.may_alarm(None) {
            tracing::error!(
                app = self.queues.app,
                "too many channel events wait for the webhook outbox: dropping new ones"
            );
        }
    }

    pub fn storage_lost(&self, from: Time, until: Time) {
        let lost = &mut self.waiting.lock().lost;
        *lost = Some(lost.map_or((from, until), |(first, last)| (first.min(from), last.max(until))));
        self.has_waiting.notify_one();
    }

    /// Stores what waits, in order and through any outage of the store, until the app stops and nothing is left.
    pub async fn store_waiting(self: Arc<Self>) {
        loop {
            tokio::select! {
                biased;
                () = self.has_waiting.notified() => {}
                () = self.queues.stopping.cancelled() => return,
            }
            let mut has_warned = false;
            while let Err(error) = self.flush().await {
                if !mem::replace(&mut has_warned, true) {
                    tracing::warn!(app = self.queues.app, %error, "holding webhook events in memory");
                }
                sleep(RETRY_WRITE_AFTER).await;
            }
        }
    }

    /// Whatever it fails to store goes on waiting.
    async fn flush(&self) -> Result<()> {
        let lost = self.waiting.lock().lost;
        if let Some((from, until)) = lost {
            self.queues.store.lost(from, until).await?;
            self.waiting.lock().lost.take_if(|latest| *latest == (from, until));
            self.queues.new_work.notify_one();
        }
        while !self.waiting.lock().events.is_empty() {
            let endpoints = self.directory.all().await?;
            let count = ROUTES_PER_WRITE.div_ceil(endpoints.len().max(1));
            let events: Vec<Event> = self.waiting.lock().events.iter().take(count).cloned().collect();
            self.enqueue(events.iter().filter_map(|event| routing::observed(event, &*endpoints)).collect()).await?;
            let mut waiting = self.waiting.lock();
            waiting.events.drain(..events.len());
            waiting.bytes -= events.iter().map(Event::memory).sum::<usize>();
        }
        self.waiting.lock().events.shrink_to(ROUTES_PER_WRITE);
        loop {
            let next = self.waiting.lock().missed.extract_if(|_, _| true).next();
            let Some((endpoint, Some(missed))) = next else { return Ok(()) };
            if let Err(error) = self.queues.store.miss(&endpoint, missed.clone()).await {
                missed.add_to(self.waiting.lock().missed.entry(endpoint).or_default());
                return Err(error);
            }
            self.queues.new_work.notify_one();
        }
    }

    /// Whoever was present when the last process died has lost its connection, and nobody was left to say so.
    pub async fn dismiss_occupants(&self) -> Result<()> {
        let occupants = self.queues.store.occupants().await?;
        if occupants.is_empty() {
            return Ok(());
        }
        let endpoints = self.directory.all().await?;
        let now = self.queues.now();
        let entries = occupants.chunk_by(|a, b| a.subject == b.subject).filter_map(|same| {
            let knew = |endpoint: &&Endpoint| same.iter().any(|occupant| occupant.endpoint == endpoint.id);
            routing::observed(&Event::departure_of(&same[0].subject, now)?, endpoints.iter().filter(knew))
        });
        match self.enqueue(entries.collect()).await {
            // The app must start on a full disk. They stay listed, and the next start dismisses them.
            Err(error) if error.is_full() => Ok(()),
            outcome => outcome,
        }
    }

    async fn enqueue(&self, entries: Vec<Entry>) -> Result<()> {
        if !entries.is_empty() {
            self.count_refused(self.queues.note_entries(self.queues.store.enqueue(entries, self.queues.now()).await)?);
        }
        Ok(())
    }

    pub fn may_want(&self, channel: &str, name: &str) -> bool {
        let wants = |endpoint: &Endpoint| endpoint.wants_published(channel, name);
        self.directory.cached().is_none_or(|endpoints| endpoints.iter().any(wants))
    }

    /// A repeat goes only to the endpoints that would have taken it the first time.
    pub async fn record(&self, events: Vec<Published>, are_repeats: bool) -> Result<(), Unrecorded> {
        let route = |endpoints: &[Endpoint]| -> (Vec<usize>, Vec<Entry>) {
            let entry = |event: &Published| {
                let was_there =
                    |endpoint: &&Endpoint| !are_repeats || endpoint.filtered_since().sequence() <= event.sequence;
                routing::published(event, endpoints.iter().filter(was_there))
            };
            events.iter().enumerate().filter_map(|(index, event)| Some((index, entry(event)?))).unzip()
        };
        let (wanted, entries) = match self.directory.all().await {
            Ok(endpoints) => route(&endpoints),
            Err(error) => {
                let known = self.directory.last_known();
                let events = known.map_or_else(|| (0..events.len()).collect(), |endpoints| route(&endpoints).0);
                return if events.is_empty() { Ok(()) } else { Err(Unrecorded { error, events }) };
            }
        };
        if entries.is_empty() {
            return Ok(());
        }
        let refused = self.queues.note_entries(self.queues.store.record(entries, self.queues.now()).await);
        self.count_refused(refused.map_err(|error| Unrecorded { error, events: wanted })?);
        self.has_journaled.notify_one();
        // The events are safe by now, whatever becomes of this.
        while self.queues.store.journaled() > LONGEST_JOURNAL && self.distribute().await.is_ok() {}
        Ok(())
    }

    /// Empties the journal whenever it has events, until the app stops. The next start finds what is left.
    pub async fn empty_journal(self: Arc<Self>) {
        let work = async {
            let mut was_failing = false;
            loop {
                if self.queues.store.journaled() == 0 {
                    self.has_journaled.notified().await;
                }
                let drained = self.drain_journal().await;
                if let Err(error) = &drained
                    && !was_failing
                {
                    tracing::warn!(app = self.queues.app, %error, "published events wait in the webhook outbox's journal");
                }
                was_failing = drained.is_err();
                sleep(if was_failing { RETRY_WRITE_AFTER } else { JOURNAL_REST }).await;
            }
        };
        self.queues.stopping.run_until_cancelled(work).await;
    }

    /// Distributes what is in the journal, but does not chase what is published meanwhile.
    pub async fn drain_journal(&self) -> Result<()> {
        let mut left = self.queues.store.journaled();
        while left > 0 {
            left = left.saturating_sub(self.distribute().await?).min(self.queues.store.journaled());
        }
        Ok(())
    }

    /// Gives how many bytes left the journal.
    async fn distribute(&self) -> Result<u64> {
        let distributed = self.queues.store.distribute(self.queues.now()).await;
        let bytes = distributed.as_ref().map_or(0, |enqueued| enqueued.from_journal);
        self.count_refused(self.queues.note_entries(distributed)?);
        Ok(bytes)
    }

    fn count_refused(&self, mut endpoints: Vec<String>) {
        self.metrics.webhooks.dropped.inc_by(endpoints.len() as u64);
        endpoints.sort_unstable();
        endpoints.dedup();
        for endpoint in endpoints.iter().filter(|endpoint| self.may_alarm(Some(endpoint))) {
            tracing::error!(
                app = self.queues.app,
                endpoint,
                "webhook backlog is full, by webhooks.max_backlog or max_bytes: dropping this endpoint's new events"
            );
        }
    }

    fn may_alarm(&self, endpoint: Option<&str>) -> bool {
        let now = self.queues.now();
        let mut alarms = self.alarms.lock();
        alarms.retain(|_, raised| now.since(*raised) < ALARM_INTERVAL);
        let key = endpoint.map(str::to_owned);
        !alarms.contains_key(&key) && alarms.insert(key, now).is_none()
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
