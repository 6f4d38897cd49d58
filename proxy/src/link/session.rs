//! One link: its [`Sender`], shared between its streams' tasks, its connection and its timer.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use axum::body::Body;
use futures::stream;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    budget::Budget,
    frame::{Kind, StreamId},
    mark::Mark,
    reason::Reason,
    sender::Sender,
};

const PING_INTERVAL: Duration = Duration::from_secs(10);

/// A link that is connected may be silent for this much longer than one that is not. Its browser may have no
/// connection to acknowledge on, and reconnects to say so only after two minutes.
const SILENCE: Duration = Duration::from_secs(150);

/// Tabs that open at the same moment on a first visit may each choose an affinity. A link takes no more than these,
/// or its streams could count as any number of connections.
const MAX_AFFINITIES: usize = 8;

/// Each claim that is declined costs a frame, whatever the window says.
const MAX_DECLINED: usize = 256;

pub struct Link {
    budget: Arc<Budget>,
    state: Mutex<State>,
    /// There may be something to write, or the connection has been replaced.
    output: Notify,
    /// There may be room to send.
    room: Arc<Notify>,
    /// The link may be over sooner than its timer thinks.
    timer: Notify,
}

struct State {
    sender: Sender,
    streams: BTreeMap<StreamId, Slot>,
    last_claim: StreamId,
    affinities: Vec<u16>,
    /// The claims that were declined since the browser last had every frame.
    declined: usize,
    /// Counts connections. Only the latest is written to.
    connection: u64,
    is_connected: bool,
    /// When the browser was last heard from, or its connection ended.
    heard_at: Instant,
    /// Whether the frames may hold an answer that its page cannot ask for again.
    has_carried_answer: bool,
    /// Whether its hub has died. Its streams only wait to be moved to another link.
    is_deserted: bool,
    is_closed: bool,
}

struct Slot {
    /// Dropping it ends the stream's task.
    cancel: DropGuard,
    affinity: u16,
    is_repeatable: bool,
    place: Weak<Mutex<Place>>,
}

/// What a stream's task sends on. If it is dropped before [`Lane::end`], the stream has broken off.
pub struct Lane(Arc<Mutex<Place>>);

/// Where a stream is now. It is locked before any link's state.
struct Place {
    link: Arc<Link>,
    id: StreamId,
}

/// The response that a link is written to.
struct Connection {
    link: Arc<Link>,
    number: u64,
}

impl Link {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let state = State {
            sender: Sender::default(),
            streams: BTreeMap::new(),
            last_claim: 0,
            affinities: Vec::new(),
            declined: 0,
            connection: 0,
            is_connected: false,
            heard_at: Instant::now(),
            has_carried_answer: false,
            is_deserted: false,
            is_closed: false,
        };
        let state = Mutex::new(state);
        Arc::new(Self { budget, state, output: Notify::new(), room: Arc::default(), timer: Notify::new() })
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().is_connected
    }

    /// Sends pings, and gives up the streams of a browser that stays away. Returns once the link is over.
    pub async fn live(&self) {
        while let Some(deadline) = self.change(|state| self.expire(state, Instant::now())) {
            let next_ping = Instant::now() + PING_INTERVAL;
            if timeout_at(deadline.min(next_ping).into(), self.timer.notified()).await.is_err() {
                self.change(|state| state.sender.ping());
            }
        }
    }

    /// The link ends as soon as its streams have.
    pub fn drain(&self) {
        self.change(|state| state.sender.drain());
        self.room.notify_waiters();
        self.timer.notify_one();
    }

    /// Replaces the link's connection with a new one, for a browser that has `received` frames.
    pub fn connect(self: &Arc<Self>, received: u64) -> Result<Body, Reason> {
        let number = self.hear(|state| {
            state.sender.connect(received).map_err(|_| Reason::Malformed)?;
            state.connection += 1;
            state.is_connected = true;
            Ok(state.connection)
        })?;
        let writes = stream::unfold(Connection { link: self.clone(), number }, async |connection| {
            Some((Ok::<_, Infallible>(connection.next_write().await?), connection))
        });
        Ok(Body::from_stream(writes))
    }

    pub fn acknowledge(&self, received: u64) -> Result<(), Reason> {
        self.hear(|state| state.sender.acknowledge(received, Instant::now()).map_err(|_| Reason::Malformed))
    }

    /// Whether a claim with this number is new. A browser repeats each until it hears that it has arrived.
    pub fn note_claim(&self, id: StreamId) -> bool {
        let mut state = self.state.lock();
        let is_new = id > state.last_claim;
        state.last_claim = state.last_claim.max(id);
        is_new
    }

    /// Gives a stream a place. When the browser closes the stream, or stays away, `cancel` is cancelled.
    pub fn open_lane(self: &Arc<Self>, id: StreamId, mark: &Mark, cancel: &CancellationToken) -> Result<Lane, Reason> {
        let place = Arc::new(Mutex::new(Place { link: self.clone(), id }));
        let affinity = mark.browser.affinity;
        self.change(|state| {
            state.admit(affinity, self.budget.limits.load().link_streams)?;
            state.has_carried_answer |= !mark.is_repeatable;
            let cancel = cancel.clone().drop_guard();
            let slot = Slot { cancel, affinity, is_repeatable: mark.is_repeatable, place: Arc::downgrade(&place) };
            state.streams.insert(id, slot);
            state.sender.open(id);
            Ok(())
        })?;
        Ok(Lane(place))
    }

    /// Takes over a stream from a link whose hub has died. The stream's page has `received` of its frames there.
    pub fn adopt(
        self: &Arc<Self>,
        id: StreamId,
        former: &Self,
        former_id: StreamId,
        received: u64,
    ) -> Result<(), Reason> {
        let place = former.change(|state| {
            state.desert();
            state.streams.get(&former_id)?.place.upgrade()
        });
        let mut place = place.as_ref().map(|place| place.lock());
        let (slot, remainder) = former.change(|state| {
            let remainder = state.sender.take_out(former_id, received).filter(|_| !state.is_closed);
            (state.streams.remove(&former_id), remainder)
        });
        let remainder = remainder.ok_or(Reason::UnknownTicket)?;
        let limits = self.budget.limits.load();
        self.change(|state| {
            if state.sender.buffered() >= limits.link_bytes {
                return Err(Reason::LinkStreams);
            }
            state.has_carried_answer |= !slot.as_ref().is_some_and(|slot| slot.is_repeatable);
            if let Some(slot) = slot {
                state.admit(slot.affinity, limits.link_streams)?;
                state.streams.insert(id, slot);
            }
            state.sender.put_in(id, remainder, Instant::now());
            Ok(())
        })?;
        if let Some(place) = &mut place {
            **place = Place { link: self.clone(), id };
        }
        former.room.notify_waiters();
        Ok(())
    }

    /// Tells the page to try its ticket without the link.
    pub fn decline(&self, id: StreamId) -> Result<(), Reason> {
        self.change(|state| {
            state.declined += 1;
            if state.declined > MAX_DECLINED {
                state.close();
                return Err(Reason::Malformed);
            }
            state.sender.end(id, Kind::Declined, Instant::now());
            Ok(())
        })
    }

    pub fn allow(&self, id: StreamId, total: u64) {
        self.change(|state| state.sender.allow(id, total));
        self.room.notify_waiters();
    }

    pub fn close_stream(&self, id: StreamId) {
        self.change(|state| {
            state.streams.remove(&id);
            state.sender.close(id);
        });
    }

    /// Breaks the streams whose time is up. Gives the time to look again, unless the link is over.
    fn expire(&self, state: &mut State, now: Instant) -> Option<Instant> {
        let limits = self.budget.limits.load();
        let since = if state.is_connected { state.heard_at + SILENCE } else { state.heard_at };
        let deadline = |is_repeatable: bool| since + limits.grace(is_repeatable);
        let expired: Vec<_> = state.streams.extract_if(.., |_, slot| deadline(slot.is_repeatable) <= now).collect();
        for (id, _) in expired {
            state.sender.end(id, Kind::Broken, now);
            self.budget.metrics.expiries.inc();
        }
        let keeps_answer = !state.streams.is_empty() || state.has_carried_answer && state.sender.buffered() > 0;
        let is_drained = state.streams.is_empty() && !state.sender.has_unwritten_answer();
        if state.is_closed || deadline(!keeps_answer) <= now || self.budget.stopping.is_cancelled() && is_drained {
            state.close();
            return None;
        }
        [deadline(true), deadline(false)].into_iter().find(|&deadline| deadline > now)
    }

    /// Applies word from the browser.
    fn hear<T>(&self, apply: impl FnOnce(&mut State) -> Result<T, Reason>) -> Result<T, Reason> {
        let result = self.change(|state| {
            state.check_in_use()?;
            let result = apply(state)?;
            state.heard_at = Instant::now();
            if state.sender.buffered() == 0 {
                state.declined = 0;
            }
            Ok(result)
        });
        self.room.notify_waiters();
        result
    }

    /// Every change goes through here, which keeps the node's total true and wakes whoever must know.
    fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let buffered = state.sender.buffered();
        let result = apply(&mut state);
        self.budget.add_buffered(state.sender.buffered() as isize - buffered as isize);
        drop(state);
        self.output.notify_waiters();
        result
    }

    /// A draining link has room once its frames are written, and is over once its last is.
    fn note_progress(&self) {
        if self.budget.stopping.is_cancelled() {
            self.room.notify_waiters();
            self.timer.notify_one();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.budget.add_buffered(-(self.state.get_mut().sender.buffered() as isize));
    }
}

impl State {
    fn check_in_use(&self) -> Result<(), Reason> {
        if self.is_closed || self.is_deserted { Err(Reason::UnknownLink) } else { Ok(()) }
    }

    /// Checks that the link can take one more stream, of `most`.
    fn admit(&mut self, affinity: u16, most: usize) -> Result<(), Reason> {
        self.check_in_use()?;
        let is_known = self.affinities.contains(&affinity);
        if self.streams.len() >= most || !is_known && self.affinities.len() == MAX_AFFINITIES {
            return Err(Reason::LinkStreams);
        }
        if !is_known {
            self.affinities.push(affinity);
        }
        Ok(())
    }

    fn desert(&mut self) {
        self.is_deserted = true;
        self.is_connected = false;
        self.connection += 1;
    }

    /// A connection that is still there is given the remaining frames, and then ends.
    fn close(&mut self) {
        self.is_closed = true;
        self.streams.clear();
    }
}

impl Lane {
    pub async fn send_head(&self, head: &[u8]) {
        self.when_room(|sender, id, ceiling| sender.send_head(id, head, ceiling, Instant::now())).await;
    }

    /// Waits for room as long as it must. Meanwhile nothing more is read from the app.
    pub async fn send_data(&self, mut data: &[u8]) {
        self.when_room(|sender, id, ceiling| {
            data = &data[sender.send_data(id, data, ceiling, Instant::now())..];
            data.is_empty()
        })
        .await;
    }

    pub fn end(&self, kind: Kind) {
        let Place { link, id } = &*self.0.lock();
        link.change(|state| {
            if let Some(slot) = state.streams.remove(id) {
                slot.cancel.disarm();
                state.sender.end(*id, kind, Instant::now());
            }
        });
        link.note_progress();
    }

    /// Tries `send` until it says that it is done. The stream's task is cancelled if the stream closes.
    async fn when_room(&self, mut send: impl FnMut(&mut Sender, StreamId, usize) -> bool) {
        loop {
            let room = {
                let Place { link, id } = &*self.0.lock();
                let room = link.room.clone().notified_owned();
                if link.change(|state| send(&mut state.sender, *id, link.budget.ceiling())) {
                    return;
                }
                room
            };
            room.await;
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.end(Kind::Broken);
    }
}

impl Connection {
    async fn next_write(&self) -> Option<Vec<u8>> {
        loop {
            let output = self.link.output.notified();
            {
                let mut state = self.link.state.lock();
                if state.connection != self.number {
                    return None;
                }
                let write = state.sender.transmit();
                if write.is_some() || state.is_closed {
                    self.link.note_progress();
                    return write;
                }
            }
            output.await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.link.state.lock();
        if state.connection == self.number {
            state.is_connected = false;
            state.heard_at = Instant::now();
            self.link.timer.notify_one();
        }
    }
}
