//! Reads the history for replays: from memory if it can, and otherwise from storage, a few reads at a time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tabwire_outbox::{Kind, Notice};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tokio::sync::{OnceCell, Semaphore};

use super::{Hub, SharedPage};
use crate::{
    clock,
    log::{Log, Page, Range},
    model::{Event, Message},
    refusal::Result,
    transport::{Packet, memory},
};

const CONCURRENT_READS: usize = 4;
const MEMORY_POLL: Duration = Duration::from_millis(20);

/// It leaves out where the range ends, which differs among streams that resume while events are published.
type PageKey = (u32, u64, Vec<ChannelName>);
type SharedRead = Arc<OnceCell<Result<Arc<SharedPage>>>>;

/// What a replay needs next.
pub enum Step {
    Read(Range),
    /// The page has one message: the channel's last event, or that it has none.
    Cached(ChannelName),
}

pub struct History {
    hub: Arc<Hub>,
    log: Arc<dyn Log>,
    readers: Semaphore,
    reads: Mutex<HashMap<PageKey, SharedRead>>,
}

impl History {
    pub fn new(hub: Arc<Hub>, log: Arc<dyn Log>) -> Arc<Self> {
        Arc::new(Self { hub, log, readers: Semaphore::new(CONCURRENT_READS), reads: Mutex::default() })
    }

    pub async fn fetch(&self, epoch: u32, step: &Step) -> Result<Arc<SharedPage>> {
        match step {
            Step::Read(range) => self.read(epoch, range).await,
            Step::Cached(channel) => {
                let events = vec![self.cached(channel).await?];
                Ok(Arc::new(SharedPage { events, ..SharedPage::default() }))
            }
        }
    }

    /// The page moves past `range.after`. It may end before or after `range.until`.
    async fn read(&self, epoch: u32, range: &Range) -> Result<Arc<SharedPage>> {
        if let Some(page) = self.hub.sequencer.lock().recent.read(range) {
            return Ok(Arc::new(page));
        }
        let key = (epoch, range.after, range.channels.clone());
        let read = self.reads.lock().entry(key.clone()).or_default().clone();
        let read_once = async || {
            let page = self.read_storage(epoch, range.clone()).await;
            let is_full = page.as_ref().is_ok_and(|page| page.through < range.until);
            // A full page stays until the next tick, for the streams that resume a moment later.
            if !is_full || memory::used() > self.replay_bytes() / 2 {
                self.reads.lock().remove(&key);
            }
            page
        };
        read.get_or_init(read_once).await.clone()
    }

    /// What a new subscriber of a cache channel is told, with the event's seq.
    async fn cached(&self, channel: &ChannelName) -> Result<(u64, Arc<Packet>)> {
        let _reader = self.readers.acquire().await;
        if let Some(cached) = self.log.cached(channel).await? {
            return Ok((cached.seq, Packet::new(Message::Event { event: cached.event, id: None })));
        }
        let sequence = clock::now().as_micros() as u64;
        self.hub.notify(&Notice { sequence, channel: channel.to_string(), kind: Kind::CacheMiss });
        Ok((0, Packet::new(Message::CacheMiss(channel.clone()))))
    }

    /// To be called once a second.
    pub fn tick(&self) {
        let mut reads = self.reads.lock();
        reads.retain(|_, read| Arc::strong_count(read) > 1);
        reads.shrink_to_fit();
    }

    fn replay_bytes(&self) -> usize {
        self.hub.sequencer.lock().rules.replay_bytes()
    }

    async fn read_storage(&self, epoch: u32, range: Range) -> Result<Arc<SharedPage>> {
        let _reader = self.readers.acquire().await;
        while memory::used() > self.replay_bytes() {
            tokio::time::sleep(MEMORY_POLL).await;
        }
        let Page { gaps, events, through } = self.log.read(range).await?;
        let sealer = self.hub.sequencer.lock().rules.sealer;
        let share = |(seq, event): (u64, Event)| {
            let id = Some(sealer.id_on(Cursor { epoch, seq }, &event.channel));
            (seq, Packet::new(Message::Event { event, id }))
        };
        Ok(Arc::new(SharedPage { gaps, events: events.into_iter().map(share).collect(), through }))
    }
}
