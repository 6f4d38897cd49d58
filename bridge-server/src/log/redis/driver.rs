//! The task that keeps one app of one node in its cluster. It joins, and then makes one exchange with Redis after
//! another: each writes what is pending and brings back what follows in the log. After any fault it joins again.

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use redis::{RedisError, RedisResult};
use tabwire_redis::{Notification, Session, Subscription};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Shared, away,
    calls::Inbox,
    entries::{self, StreamEntry},
    pending::Batch,
    schedule::Schedule,
    scripts::{Doubts, Exchange, Exchanged, Joined, Place, Scripts, Settings, Snapshot, UpkeepRequest},
};
use crate::log::Follower;

pub struct Driver {
    shared: Arc<Shared>,
    settings: Arc<Settings>,
    follower: Arc<dyn Follower>,
    place: Place,
    /// The session of the last join.
    session: Option<Session>,
    /// When the last exchange that stored events began.
    wrote_at: Option<Instant>,
    /// What the exchange under way is writing.
    batch: Batch,
}

/// What lasts from a join to the next fault.
pub struct Membership {
    scripts: Scripts,
    changes: Subscription,
    inbox: Inbox,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, settings: Settings, follower: Arc<dyn Follower>) -> Self {
        let settings = settings.into();
        Self {
            shared,
            settings,
            follower,
            place: Place::default(),
            session: None,
            wrote_at: None,
            batch: Batch::default(),
        }
    }

    pub async fn run(mut self, mut joined: RedisResult<Membership>) {
        loop {
            let Err(error) = async { self.take_part(joined?).await }.await;
            self.suspend(&error);
            sleep(Duration::from_millis(rand::random_range(50..500))).await;
            self.shared.keyspace.connected().await;
            joined = self.join().await;
        }
    }

    pub async fn join(&mut self) -> RedisResult<Membership> {
        let session = self.shared.keyspace.session().await?;
        let changes = session.subscribe(self.shared.keyspace.key("changed"));
        let (changes, inbox) = tokio::try_join!(changes, self.shared.calls.listen(&session))?;
        let scripts = self.find_place(session).await?;
        Ok(Membership { scripts, changes, inbox })
    }

    /// Goes on from this node's place if the log still follows from there, and from a snapshot if not.
    async fn find_place(&mut self, session: Session) -> RedisResult<Scripts> {
        let has_moved = self.session.as_ref().is_some_and(|last| last.server().run_id != session.server().run_id);
        let doubts = Doubts {
            is_suspect: session.is_suspect() && self.session.as_ref() != Some(&session),
            wrote_elsewhere_ms_ago: self.wrote_at.filter(|_| has_moved).map(|at| at.elapsed().as_millis() as u64),
        };
        let Joined { scripts, snapshot, last_loss } =
            Scripts::join(session.clone(), self.settings.clone(), self.place, doubts).await?;
        self.session = Some(session);
        if let Some(snapshot) = snapshot {
            self.start_from(snapshot);
        }
        self.shared.last_loss.send_if_modified(|known| mem::replace(known, last_loss) != last_loss);
        self.shared.pending.lock().resume();
        self.shared.status.send_modify(|status| {
            status.scripts = Ok(scripts.clone());
            status.stamp = self.place.stamp;
        });
        Ok(scripts)
    }

    fn start_from(&mut self, Snapshot { head, place, claims, terminations }: Snapshot) {
        let keys = &self.settings.prefix;
        match mem::replace(&mut self.place, place).epoch {
            None => tracing::debug!(keys, cursor = %head, "joined the cluster"),
            Some(epoch) if epoch == head.epoch => tracing::warn!(keys, "fell behind; catching up from the history"),
            Some(_) => tracing::warn!(keys, cursor = %head, "Redis may have lost writes; subscribers get a gap"),
        }
        self.shared.pending.lock().compare(&claims);
        if !terminations.is_empty() {
            self.follower.apply(terminations);
        }
        self.follower.reset(head, claims);
    }

    async fn take_part(&mut self, Membership { scripts, changes, inbox }: Membership) -> RedisResult<Infallible> {
        let shared = self.shared.clone();
        let session = scripts.session.clone();
        tokio::select! {
            failure = self.follow(scripts, changes) => failure,
            () = shared.calls.serve(inbox) => Err(session.ended().await),
            failure = shared.contend_for_lead() => failure,
        }
    }

    async fn follow(&mut self, mut scripts: Scripts, mut changes: Subscription) -> RedisResult<Infallible> {
        let mut schedule = Schedule::new(Instant::now());
        loop {
            let started = Instant::now();
            self.batch = self.shared.pending.lock().take();
            let Exchanged { receipts, upkeep, end, entries } =
                self.exchange(&mut scripts, schedule.upkeep(started)).await?;

            let now = Instant::now();
            if let Some(report) = upkeep {
                schedule.upkeep_done(&report, self.shared.pending.lock().holds_claims(), now);
            }
            if !receipts.is_empty() {
                self.wrote_at = Some(started);
            }
            if end.stamp != self.place.stamp || !self.batch.is_empty() {
                schedule.log_grew(now);
            }

            mem::take(&mut self.batch).confirm(receipts, end.stamp);
            match entries {
                Some(entries) => self.apply(&entries, end).await,
                None => scripts = self.find_place(scripts.session).await?,
            }
            if self.place.stamp >= end.stamp && self.shared.pending.lock().is_empty() {
                self.wait_for_work(&mut changes, schedule.next()).await;
            }
        }
    }

    async fn exchange(&mut self, scripts: &mut Scripts, upkeep: Option<UpkeepRequest>) -> RedisResult<Exchanged> {
        loop {
            let Batch { appends, signals, .. } = &self.batch;
            match scripts.exchange(Exchange { place: self.place, appends, signals, upkeep }).await {
                // A full Redis has run none of the script, and takes the rest.
                Err(error) if error.code() == Some("OOM") && !appends.is_empty() => {
                    self.batch.refuse_appends(&away(error));
                }
                // Nor has one whose history is in a new epoch, so nobody need be refused for it.
                Err(error) if error.code() == Some("REPLACED") => {
                    *scripts = self.find_place(scripts.session.clone()).await?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn apply(&mut self, entries: &[StreamEntry], end: Place) {
        let records: Vec<_> = entries.iter().flat_map(entries::records).collect();
        let mut place = self.place;
        let of_census = entries.iter().filter(|(is_census, ..)| *is_census).count();
        place.census += of_census as u64;
        place.tail += (entries.len() - of_census) as u64;
        let is_at_end = (place.tail, place.census) == (end.tail, end.census);
        place.stamp = if is_at_end { end.stamp } else { records.last().map_or(place.stamp, |last| last.stamp) };
        if !records.is_empty() {
            self.follower.room().await;
            let mut pending = self.shared.pending.lock();
            records.iter().for_each(|record| pending.observe(record));
            drop(pending);
            self.follower.apply(records);
        }
        self.place = place;
        self.shared.status.send_if_modified(|status| mem::replace(&mut status.stamp, place.stamp) != place.stamp);
    }

    async fn wait_for_work(&self, changes: &mut Subscription, deadline: Option<Instant>) {
        let news = async {
            // Each message is the stamp at the end of the log, so those of this node's own writes are no news.
            while let Some(Notification::Message(stamp)) = changes.next().await {
                if serde_json::from_slice(&stamp).map_or(true, |stamp: u64| stamp > self.place.stamp) {
                    break;
                }
            }
        };
        let writes = async {
            while self.shared.pending.lock().is_empty() {
                self.shared.wake.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = news => {}
            () = writes => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }

    fn suspend(&mut self, error: &RedisError) {
        let refusal = away(error);
        self.shared.pending.lock().suspend(&refusal, mem::take(&mut self.batch));
        // A lost connection is logged once for all apps.
        let is_connected = matches!(self.shared.keyspace.current(), Some(Ok(session)) if !session.has_ended());
        self.shared.status.send_modify(|status| {
            if is_connected && status.scripts.as_ref().err() != Some(&refusal) {
                tracing::error!(keys = self.settings.prefix, %error, "cannot use Redis; publishes are refused");
            }
            status.scripts = Err(refusal);
        });
    }
}
