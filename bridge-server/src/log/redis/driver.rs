//! The task that keeps one app of one node in its cluster. It joins, and then makes exchanges with Redis: each writes
//! what is pending and brings back what follows in the log. After any fault it joins again.
//!
//! Appends do not wait for the exchanges that are under way. An exchange that writes takes a turn, and Redis runs the
//! next only if that turn was the last that it ran. So none overtakes another, even one that has to be sent again.

use std::{collections::VecDeque, convert::Infallible, mem, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesOrdered};
use redis::{RedisError, RedisResult};
use tabwire_redis::{Notification, Session, Subscription};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Shared, away,
    calls::Inbox,
    entries::{self, StreamEntry},
    pending::{Batch, Pending},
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
    /// The exchanges under way, oldest first.
    sent: VecDeque<Errand>,
    /// Those of which Redis ran nothing. They are sent again before anything new.
    turned_back: VecDeque<Errand>,
}

/// What one exchange is to do.
struct Errand {
    batch: Batch,
    upkeep: Option<UpkeepRequest>,
    turn: Option<u32>,
    sent_at: Instant,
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
            sent: VecDeque::new(),
            turned_back: VecDeque::new(),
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
        match terminations {
            Some(terminations) => self.follower.apply(terminations),
            None => self.follower.reauthorize_all(),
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
            self.exchange_until_setback(&scripts, &mut changes, &mut schedule).await?;
            scripts = self.find_place(scripts.session).await?;
        }
    }

    /// Returns with nothing under way, once an exchange was turned back or found that this node's place is gone.
    async fn exchange_until_setback(
        &mut self,
        scripts: &Scripts,
        changes: &mut Subscription,
        schedule: &mut Schedule,
    ) -> RedisResult<()> {
        let mut replies = FuturesOrdered::new();
        while let Some(Errand { batch, upkeep, .. }) = self.turned_back.pop_front() {
            replies.push_back(self.send(scripts, batch, upkeep));
        }
        let mut is_behind = true;
        loop {
            let reply = tokio::select! {
                biased;
                Some(reply) = replies.next() => reply,
                () = self.wait_for_work(changes, schedule.next(), is_behind) => {
                    let batch = self.shared.pending.lock().take();
                    replies.push_back(self.send(scripts, batch, schedule.upkeep(Instant::now())));
                    continue;
                }
            };
            let Some(end) = self.receive(reply, schedule).await? else { break };
            is_behind = self.place.stamp < end.stamp;
        }
        while let Some(reply) = replies.next().await {
            self.receive(reply, schedule).await?;
        }
        Ok(())
    }

    fn send(
        &mut self,
        scripts: &Scripts,
        batch: Batch,
        upkeep: Option<UpkeepRequest>,
    ) -> impl Future<Output = RedisResult<Exchanged>> + use<> {
        let after = self.sent.back().and_then(|errand| errand.turn);
        // Redis stores a turn, which a node that only reads must not make it do.
        let turn = (after.is_some() || !batch.is_empty()).then(rand::random);
        let Batch { appends, signals, .. } = &batch;
        let reply = scripts.exchange(Exchange { place: self.place, turn, after, appends, signals, upkeep });
        self.sent.push_back(Errand { batch, upkeep, turn, sent_at: Instant::now() });
        reply
    }

    /// Takes the reply to the oldest exchange. Returns the end of the log, or none for a setback.
    async fn receive(&mut self, reply: RedisResult<Exchanged>, schedule: &mut Schedule) -> RedisResult<Option<Place>> {
        let mut errand = self.sent.pop_front().expect("each reply has its errand");
        let Exchanged { receipts, upkeep, end, start, entries } = match reply {
            Ok(exchanged) => exchanged,
            Err(error) => {
                let may_repeat = match error.code() {
                    // A full Redis takes the rest.
                    Some("OOM") if !errand.batch.appends.is_empty() => {
                        errand.batch.refuse_appends(&away(&error));
                        true
                    }
                    code => matches!(code, Some("REPLACED" | "OUTOFTURN")),
                };
                self.turned_back.push_back(errand);
                return if may_repeat { Ok(None) } else { Err(error) };
            }
        };

        let now = Instant::now();
        if let Some(report) = upkeep {
            schedule.upkeep_done(&report, self.shared.pending.lock().holds_claims(), now);
        }
        if !receipts.is_empty() {
            self.wrote_at = Some(errand.sent_at);
        }
        if end.stamp != self.place.stamp || !errand.batch.is_empty() {
            schedule.log_grew(now);
        }
        errand.batch.confirm(receipts, end.stamp);
        // An exchange that was sent behind one with no turn has read some of the same entries.
        let known = (self.place.tail + self.place.census).checked_sub(start);
        let Some((entries, known)) = entries.zip(known) else { return Ok(None) };
        self.apply(entries.get(known as usize..).unwrap_or_default(), end).await;
        Ok(Some(end))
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

    /// Only appends are worth an exchange beside those under way, which bring the news and may take the rest along.
    async fn wait_for_work(&self, changes: &mut Subscription, deadline: Option<Instant>, is_behind: bool) {
        if !self.sent.is_empty() {
            return self.wait_until(Pending::has_appends).await;
        }
        if is_behind {
            return;
        }
        let news = async {
            // Each message is the stamp at the end of the log, so those of this node's own writes are no news.
            while let Some(Notification::Message(stamp)) = changes.next().await {
                if serde_json::from_slice(&stamp).map_or(true, |stamp: u64| stamp > self.place.stamp) {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = news => {}
            () = self.wait_until(|pending| !pending.is_empty()) => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }

    async fn wait_until(&self, is_met: impl Fn(&Pending) -> bool) {
        while !is_met(&self.shared.pending.lock()) {
            self.shared.wake.notified().await;
        }
    }

    fn suspend(&mut self, error: &RedisError) {
        let refusal = away(error);
        let unconfirmed = self.turned_back.drain(..).chain(self.sent.drain(..));
        self.shared.pending.lock().suspend(&refusal, unconfirmed.map(|errand| errand.batch));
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
