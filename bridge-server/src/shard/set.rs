//! The shards of one app, and the tasks that drive them.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tabwire_protocol::channel::ChannelName;
use tokio::{
    task::{JoinSet, coop::unconstrained, yield_now},
    time::{sleep, timeout_at},
};

use super::{Context, Fetch, Handle, Shard, StreamHandle, schedule::Next};
use crate::{
    connection::Stream,
    hub::{History, Rules, Step},
    model::{SocketId, Token, UserId},
    refusal::Result,
    transport::Transport,
};

/// A replay waits this long for a history that fails. Then its clients are sent away, with cursors that are still true.
const FETCH_TIME: Duration = Duration::from_secs(20);
const FETCH_RETRY: Duration = Duration::from_millis(500);

pub struct Shards {
    pub(super) shards: Vec<Arc<Mutex<Shard>>>,
    next: AtomicUsize,
}

/// A stream, for an operator who is looking for it.
#[derive(Serialize, Deserialize)]
pub struct Found {
    pub socket_id: SocketId,
    pub transport: String,
    /// Who it is signed in as or, if nobody, who it is on a presence channel.
    pub user: Option<UserId>,
    pub channels: Vec<ChannelName>,
    /// These two are its connection's.
    pub backlog_bytes: usize,
    pub age_seconds: u32,
}

impl Shards {
    /// One for each of the hub's inboxes.
    pub fn new(context: &Context, rules: Rules) -> Arc<Self> {
        let shard = |number| Arc::new(Mutex::new(Shard::new(context.clone(), number, rules)));
        Arc::new(Self { shards: (0..context.hub.inboxes().len()).map(shard).collect(), next: AtomicUsize::new(0) })
    }

    pub fn start(&self, history: &Arc<History>, tasks: &mut JoinSet<()>) {
        for shard in &self.shards {
            // It yields by itself. Tokio's own budget would make sockets that have room look full.
            tasks.spawn(unconstrained(run(shard.clone(), history.clone())));
        }
    }

    /// Connections are dealt to the shards in turn. The caller attaches a socket to this one, or closes it.
    pub fn open(&self, transport: Transport) -> Result<Handle> {
        let shard = &self.shards[self.next.fetch_add(1, Ordering::Relaxed) % self.shards.len()];
        let mut locked = shard.lock();
        let slot = locked.open(transport, Instant::now())?;
        Ok(Handle { shard: shard.clone(), slot, serial: locked.entries[slot].serial })
    }

    pub fn link_of(&self, token: &Token) -> Result<Handle> {
        let handle = self.connection_of(token)?;
        let is_its_link = handle.lock()?.connection().as_link().is_some_and(|link| link.token == *token);
        if is_its_link { Ok(handle) } else { Err(Token::gone()) }
    }

    pub fn stream_of(&self, token: &Token) -> Result<StreamHandle> {
        let connection = self.connection_of(token)?;
        let mut locked = connection.lock()?;
        let stream = locked.connection().streams().iter().find(|stream| stream.token == *token);
        let (id, socket) = stream.map(|stream| (stream.id, stream.socket)).ok_or_else(Token::gone)?;
        drop(locked);
        Ok(StreamHandle { connection, id, socket })
    }

    pub fn find(&self, is_wanted: impl Fn(&Stream) -> bool, limit: usize) -> Vec<Found> {
        let mut found = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            for (_, entry) in &shard.entries {
                let streams = entry.connection.streams().iter().filter(|stream| is_wanted(stream));
                let streams = streams.take(limit - found.len());
                found.extend(streams.map(|stream| Found {
                    socket_id: stream.socket,
                    transport: entry.connection.transport.name().into(),
                    user: stream.user_id().cloned(),
                    channels: stream.channels().cloned().collect(),
                    backlog_bytes: entry.connection.backlog_bytes(),
                    age_seconds: shard.seconds - entry.opened,
                }));
            }
        }
        found
    }

    pub fn set_rules(&self, rules: Rules) {
        self.shards.iter().for_each(|shard| shard.lock().rules = rules);
    }

    /// To be called once a second.
    pub fn tick(&self) {
        self.shards.iter().for_each(|shard| shard.lock().tick(Instant::now()));
    }

    /// Ends every connection, and admits no more.
    pub fn send_away(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            let updates = shard.inbox.take();
            shard.apply_updates(updates, Instant::now());
            shard.is_stopping = true;
            for slot in shard.slots() {
                shard.send_away(slot);
            }
            shard.inbox.has_work.notify_one();
        }
    }

    /// Returns when the connections that are open now have closed.
    pub async fn emptied(&self) {
        for shard in &self.shards {
            let open: Vec<_> = shard.lock().entries.iter().map(|(slot, entry)| (slot, entry.serial)).collect();
            for (slot, serial) in open {
                Handle { shard: shard.clone(), slot, serial }.closed().await;
            }
        }
    }

    /// The connection in the slot that the token names. The caller still has to check the token.
    fn connection_of(&self, token: &Token) -> Result<Handle> {
        let shard = &self.shards[token.slot as usize % self.shards.len()];
        let slot = token.slot as usize / self.shards.len();
        let serial = shard.lock().entries.get(slot).ok_or_else(Token::gone)?.serial;
        Ok(Handle { shard: shard.clone(), slot, serial })
    }
}

async fn run(shard: Arc<Mutex<Shard>>, history: Arc<History>) {
    let inbox = shard.lock().inbox.clone();
    loop {
        let (mut next, fetches) = {
            let mut shard = shard.lock();
            (shard.turn(Instant::now), mem::take(&mut shard.fetches))
        };
        for Fetch { slot, serial, epoch, step } in fetches {
            let connection = Handle { shard: shard.clone(), slot, serial };
            tokio::spawn(fetch(connection, history.clone(), epoch, step));
        }
        // Work that came during the turn must not keep the thread from other tasks.
        if inbox.has_work.notified().now_or_never().is_some() {
            next = Next::Now;
        }
        match next {
            Next::Now => yield_now().await,
            Next::At(time) => timeout_at(time.into(), inbox.has_work.notified()).await.unwrap_or_default(),
            Next::Idle => inbox.has_work.notified().await,
        }
    }
}

async fn fetch(connection: Handle, history: Arc<History>, epoch: u32, step: Step) {
    let deadline = Instant::now() + FETCH_TIME;
    let fetched = async {
        loop {
            match history.fetch(epoch, &step).await {
                Err(_) if Instant::now() < deadline => sleep(FETCH_RETRY).await,
                outcome => return outcome,
            }
        }
    };
    // In a storm, the reads of clients that have given up must not keep the others waiting.
    let fetched = tokio::select! {
        biased;
        fetched = fetched => fetched,
        () = connection.closed() => return,
    };
    if let Ok(mut locked) = connection.lock() {
        locked.finish_fetch(&step, fetched);
    }
}
