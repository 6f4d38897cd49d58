//! One link: its [`Sender`], shared between its streams' tasks, its connection and its clock.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use futures::stream;
use parking_lot::Mutex;
use tabwire_protocol::proxy_link::{Ack, Ending, HEARTBEAT_SECONDS, RECONNECT_SECONDS, Sender, StreamId};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use super::{Denial, Node};

const HEARTBEAT: Duration = Duration::from_secs(HEARTBEAT_SECONDS as u64);

const RECONNECT_TIME: Duration = Duration::from_secs(RECONNECT_SECONDS as u64);

/// The window that a link has even when the node's budget is spent, so that stalled links cannot stop the others.
const LEAST_WINDOW: usize = 32 << 10;

pub struct Link {
    node: Arc<Node>,
    state: Mutex<State>,
    /// There may be something to write, or the connection has been replaced.
    output: Notify,
    /// An acknowledgement may have made room.
    room: Notify,
}

struct State {
    sender: Sender,
    streams: BTreeMap<StreamId, Slot>,
    /// Counts connections. Only the latest is written to.
    connection: u64,
    /// When the link is given up, unless the gateway is heard from.
    expiry: Instant,
    is_closed: bool,
}

struct Slot {
    /// Dropping it ends the stream's task.
    _cancel: oneshot::Sender<Infallible>,
    collection: Option<oneshot::Sender<Collector>>,
}

/// Resolves when the gateway has closed the stream, or the link is gone.
pub type Cancelled = oneshot::Receiver<Infallible>;

/// A request that waits for a late answer.
pub type Collector = oneshot::Sender<Response>;

/// The response that a link is written to.
struct Connection {
    link: Arc<Link>,
    number: u64,
}

impl Link {
    pub(super) fn new(node: Arc<Node>) -> Arc<Self> {
        let expiry = Instant::now() + HEARTBEAT;
        let state =
            State { sender: Sender::default(), streams: BTreeMap::new(), connection: 0, expiry, is_closed: false };
        Arc::new(Self { node, state: Mutex::new(state), output: Notify::new(), room: Notify::new() })
    }

    /// Sends heartbeats until the link expires.
    pub async fn live(&self) {
        loop {
            let expiry = self.state.lock().expiry;
            if expiry <= Instant::now() {
                break;
            }
            sleep_until(expiry.min(Instant::now() + HEARTBEAT)).await;
            self.change(|state| state.sender.heartbeat());
        }
        if !self.state.lock().streams.is_empty() {
            self.node.metrics.expiries.inc();
        }
    }

    /// Breaks every stream. A connection that is still there is told so, and then ends.
    pub fn close(&self) {
        self.change(|state| {
            state.is_closed = true;
            for id in std::mem::take(&mut state.streams).into_keys() {
                state.sender.end(id, Ending::Broken);
            }
        });
    }

    /// Replaces the link's connection with a new one, for a gateway that has `received` frames.
    pub(super) fn connect(self: &Arc<Self>, received: u64) -> Result<Body, Denial> {
        let number = self.hear(|state| {
            state.sender.connect(received).map_err(|_| Denial::Malformed)?;
            state.connection += 1;
            Ok(state.connection)
        })?;
        let writes = stream::unfold(Connection { link: self.clone(), number }, async |connection| {
            Some((Ok::<_, Infallible>(connection.next_write().await?), connection))
        });
        Ok(Body::from_stream(writes))
    }

    pub(super) fn acknowledge(&self, ack: &Ack) -> Result<(), Denial> {
        self.hear(|state| {
            for id in state.sender.acknowledge(ack).map_err(|_| Denial::Malformed)? {
                state.streams.remove(&id);
            }
            Ok(())
        })
    }

    pub(super) fn open_stream(&self, id: StreamId) -> Result<Cancelled, Denial> {
        let limits = self.node.limits.load();
        if self.node.metrics.streams.get() >= limits.streams as i64 {
            return Err(Denial::TooManyStreams);
        }
        self.change(|state| {
            if state.is_closed {
                return Err(Denial::UnknownLink);
            }
            if id == 0 || state.streams.contains_key(&id) {
                return Err(Denial::Malformed);
            }
            // The end of a stream is kept whatever the window says, so ends that pile up must stop new streams.
            if state.streams.len() >= limits.link_streams || state.sender.buffered() > 2 * self.window() {
                return Err(Denial::LinkFull);
            }
            let (cancel, cancelled) = oneshot::channel();
            state.streams.insert(id, Slot { _cancel: cancel, collection: None });
            state.sender.open(id);
            Ok(cancelled)
        })
    }

    /// Waits for room as long as it must. Meanwhile nothing more is read from the app.
    pub async fn send(&self, id: StreamId, mut data: &[u8]) {
        loop {
            let room = self.room.notified();
            let taken = self.change(|state| state.sender.send(id, data, self.window()));
            data = &data[taken..];
            if data.is_empty() {
                return;
            }
            room.await;
        }
    }

    /// Without an ending, the gateway is told nothing: it has had its answer another way.
    pub fn close_stream(&self, id: StreamId, ending: Option<Ending>) {
        self.change(|state| {
            state.streams.remove(&id);
            match ending {
                Some(ending) => state.sender.end(id, ending),
                None => state.sender.forget(id),
            }
        });
    }

    /// Tells the gateway that a late answer is here, and gives the request that comes to collect it.
    pub fn announce(&self, id: StreamId) -> oneshot::Receiver<Collector> {
        let (collection, collector) = oneshot::channel();
        self.change(|state| {
            if let Some(slot) = state.streams.get_mut(&id) {
                slot.collection = Some(collection);
                state.sender.ready(id);
            }
        });
        collector
    }

    pub(super) async fn collect(&self, id: StreamId) -> Result<Response, Denial> {
        let collection = self.state.lock().streams.get_mut(&id).and_then(|slot| slot.collection.take());
        let (collector, response) = oneshot::channel();
        collection.ok_or(Denial::UnknownStream)?.send(collector).ok();
        response.await.map_err(|_| Denial::UnknownStream)
    }

    fn window(&self) -> usize {
        let limits = self.node.limits.load();
        let is_spent = self.node.metrics.buffered_bytes.get() >= limits.buffered_bytes as i64;
        if is_spent { LEAST_WINDOW } else { limits.link_bytes }
    }

    fn resume_time(&self) -> Duration {
        Duration::from_secs(self.node.limits.load().resume_seconds as u64) + RECONNECT_TIME
    }

    /// Applies word from the gateway. A cut may come just before its next word, and be as silent as it likes.
    fn hear<T>(&self, apply: impl FnOnce(&mut State) -> Result<T, Denial>) -> Result<T, Denial> {
        let result = self.change(|state| {
            let result = if state.is_closed { Err(Denial::UnknownLink) } else { apply(state) }?;
            state.expiry = Instant::now() + HEARTBEAT + self.resume_time();
            Ok(result)
        });
        self.room.notify_waiters();
        result
    }

    /// Every change goes through here, which keeps the node's totals true and wakes the connection.
    fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (streams, buffered) = (state.streams.len(), state.sender.buffered());
        let result = apply(&mut state);
        self.node.metrics.streams.inc_by(state.streams.len() as i64 - streams as i64);
        self.node.metrics.buffered_bytes.inc_by(state.sender.buffered() as i64 - buffered as i64);
        drop(state);
        self.output.notify_waiters();
        result
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.node.metrics.buffered_bytes.dec_by(self.state.get_mut().sender.buffered() as i64);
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
            state.expiry = Instant::now() + self.link.resume_time();
        }
    }
}
