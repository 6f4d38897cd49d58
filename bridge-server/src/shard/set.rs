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

use super::{Context, Errand, Handle, Next, Shard, StreamHandle, Task};
use crate::{
    connection::{Budget, Stream},
    hub::{History, Rules, Step},
    log::Log,
    model::{Bookmark, Signal, SocketId, Token, UserId},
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

    pub fn start(&self, history: &Arc<History>, log: &Arc<dyn Log>, tasks: &mut JoinSet<()>) {
        for shard in &self.shards {
            // It yields by itself. Tokio's own budget would make sockets that have room look full.
            tasks.spawn(unconstrained(run(shard.clone(), history.clone(), log.clone())));
        }
    }

    /// Connections are dealt to the shards in turn. The caller attaches a socket to this one, or closes it.
    pub fn open(&self, transport: Transport, budget: Budget) -> Result<Handle> {
        let shard = &self.shards[self.next.fetch_add(1, Ordering::Relaxed) % self.shards.len()];
        let mut locked = shard.lock();
        let slot = locked.open(transport, budget, Instant::now())?;
        Ok(Handle { shard: shard.clone(), slot, serial: locked.connections.entries[slot].serial })
    }

    pub fn link_of(&self, token: &Token) -> Result<Handle> {
        let handle = self.connection_of(token)?;
        let is_its_link = handle.lock()?.connection().as_link().is_some_and(|link| link.token == *token);
        if is_its_link { Ok(handle) } else { Err(Token::gone()) }
    }

    pub fn stream_of(&self, token: &Token) -> Result<StreamHandle> {
        let connection = self.connection_of(token)?;
        let mut locked = connection.lock()?;
        let stream = locked.connection().outlet.streams().iter().find(|stream| stream.token == *token);
        let (id, socket) = stream.map(|stream| (stream.id, stream.socket)).ok_or_else(Token::gone)?;
        drop(locked);
        Ok(StreamHandle { connection, id, socket })
    }

    pub fn find(&self, is_wanted: impl Fn(&Stream) -> bool, limit: usize) -> Vec<Found> {
        let mut found = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            for (_, entry) in &shard.connections.entries {
                let streams = entry.connection.outlet.streams().iter().filter(|stream| is_wanted(stream));
                let streams = streams.take(limit - found.len());
                found.extend(streams.map(|stream| Found {
                    socket_id: stream.socket,
                    transport: entry.connection.transport.name().into(),
                    user: stream.user_id().cloned(),
                    channels: stream.channels().cloned().collect(),
                    backlog_bytes: entry.connection.backlog_bytes(),
                    age_seconds: shard.upkeep.seconds() - entry.opened,
                }));
            }
        }
        found
    }

    pub fn set_rules(&self, rules: Rules) {
        self.shards.iter().for_each(|shard| shard.lock().set_rules(rules));
    }

    /// To be called once a second.
    pub fn tick(&self) {
        self.shards.iter().for_each(|shard| shard.lock().tick(Instant::now()));
    }

    /// Ends every connection, and admits no more.
    pub fn send_away(&self) {
        self.shards.iter().for_each(|shard| shard.lock().stop(Instant::now()));
    }

    /// Returns when the connections that are open now have closed.
    pub async fn emptied(&self) {
        for shard in &self.shards {
            let open: Vec<_> =
                shard.lock().connections.entries.iter().map(|(slot, entry)| (slot, entry.serial)).collect();
            for (slot, serial) in open {
                Handle { shard: shard.clone(), slot, serial }.closed().await;
            }
        }
    }

    /// The connection in the slot that the token names. The caller still has to check the token.
    fn connection_of(&self, token: &Token) -> Result<Handle> {
        let shard = &self.shards[token.slot as usize % self.shards.len()];
        let slot = token.slot as usize / self.shards.len();
        let serial = shard.lock().connections.entries.get(slot).ok_or_else(Token::gone)?.serial;
        Ok(Handle { shard: shard.clone(), slot, serial })
    }
}

async fn run(shard: Arc<Mutex<Shard>>, history: Arc<History>, log: Arc<dyn Log>) {
    let inbox = shard.lock().inbox.clone();
    loop {
        let (mut next, errands) = {
            let mut shard = shard.lock();
            (shard.turn(Instant::now), mem::take(&mut shard.connections.errands))
        };
        for Errand { slot, serial, task } in errands {
            let connection = Handle { shard: shard.clone(), slot, serial };
            match task {
                Task::Fetch { epoch, step } => tokio::spawn(fetch(connection, history.clone(), epoch, step)),
                Task::Bookmark(bookmark) => tokio::spawn(leave_bookmark(connection, log.clone(), bookmark)),
            };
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

async fn leave_bookmark(connection: Handle, log: Arc<dyn Log>, bookmark: Bookmark) {
    // A client that comes back to no bookmark is told of a gap.
    log.signal(Signal::Bookmark(bookmark)).await.ok();
    if let Ok(mut locked) = connection.lock() {
        locked.shard.connections.finish_bookmark(connection.slot);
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
