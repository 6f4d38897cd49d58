//! Any number of Pub/Sub subscriptions on one connection.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{StreamExt, future::try_join_all};
use parking_lot::Mutex;
use redis::{
    RedisResult,
    aio::{PubSub, PubSubSink, PubSubStream},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{CHECK_PERIOD, Notification, in_time, unusable};

/// How many messages may wait for one reader.
const QUEUE_LENGTH: usize = 1024;

type Readers = Arc<Mutex<HashMap<String, Vec<Reader>>>>;

struct Reader {
    queue: mpsc::Sender<Vec<u8>>,
    has_missed: Arc<AtomicBool>,
}

/// A channel has gained or lost a reader.
struct Change {
    channel: String,
    confirm: Option<oneshot::Sender<RedisResult<()>>>,
}

/// Unsubscribes when dropped.
pub struct Subscription {
    channel: String,
    queue: mpsc::Receiver<Vec<u8>>,
    has_missed: Arc<AtomicBool>,
    changes: mpsc::UnboundedSender<Change>,
}

impl Subscription {
    /// None once the session has ended. Cancel safe.
    pub async fn next(&mut self) -> Option<Notification> {
        if self.has_missed.swap(false, Ordering::Relaxed) {
            return Some(Notification::Missed);
        }
        self.queue.recv().await.map(Notification::Message)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.queue.close();
        self.changes.send(Change { channel: std::mem::take(&mut self.channel), confirm: None }).ok();
    }
}

pub(super) struct Subscriptions {
    readers: Readers,
    changes: mpsc::UnboundedSender<Change>,
}

impl Subscriptions {
    pub fn new(connection: PubSub) -> (Self, Subscriber) {
        let (sink, messages) = connection.split();
        let (changes, pending) = mpsc::unbounded_channel();
        let readers = Readers::default();
        (Self { readers: readers.clone(), changes }, Subscriber { readers, sink, messages, pending })
    }

    pub async fn add(&self, channel: String) -> RedisResult<Subscription> {
        let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
        let has_missed = Arc::new(AtomicBool::new(false));
        let reader = Reader { queue: sender, has_missed: has_missed.clone() };
        self.readers.lock().entry(channel.clone()).or_default().push(reader);
        let subscription = Subscription { channel: channel.clone(), queue, has_missed, changes: self.changes.clone() };
        let (confirm, confirmation) = oneshot::channel();
        self.changes.send(Change { channel, confirm: Some(confirm) }).ok();
        confirmation.await.unwrap_or_else(|_| Err(unusable("the connection was closed")))?;
        Ok(subscription)
    }
}

/// The connection's side of [`Subscriptions`].
pub(super) struct Subscriber {
    readers: Readers,
    sink: PubSubSink,
    messages: PubSubStream,
    pending: mpsc::UnboundedReceiver<Change>,
}

impl Subscriber {
    /// Runs until the connection fails.
    pub async fn run(mut self) -> RedisResult<Infallible> {
        tokio::select! {
            failure = deliver(&mut self.messages, &self.readers) => failure,
            failure = apply_changes(&mut self.pending, &self.sink, &self.readers) => failure,
            failure = ping(self.sink.clone()) => failure,
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.readers.lock().clear();
    }
}

async fn deliver(messages: &mut PubSubStream, readers: &Readers) -> RedisResult<Infallible> {
    while let Some(message) = messages.next().await {
        for reader in readers.lock().get(message.get_channel_name()).into_iter().flatten() {
            if reader.queue.try_send(message.get_payload_bytes().into()).is_err() {
                reader.has_missed.store(true, Ordering::Relaxed);
            }
        }
    }
    Err(unusable("the connection was closed"))
}

/// Sends one command for each channel that changed, by its readers now, so the order of the changes does not matter.
async fn apply_changes(
    pending: &mut mpsc::UnboundedReceiver<Change>,
    sink: &PubSubSink,
    readers: &Readers,
) -> RedisResult<Infallible> {
    let mut changes = Vec::new();
    while pending.recv_many(&mut changes, QUEUE_LENGTH).await > 0 {
        let mut channels: HashMap<String, Vec<_>> = HashMap::new();
        for Change { channel, confirm } in changes.drain(..) {
            channels.entry(channel).or_default().extend(confirm);
        }
        try_join_all(channels.into_iter().map(|(channel, confirms)| async move {
            let mut sink = sink.clone();
            let outcome = match has_readers(readers, &channel) {
                true => in_time(sink.subscribe(channel)).await,
                false => in_time(sink.unsubscribe(channel)).await,
            };
            for confirm in confirms {
                confirm.send(outcome.clone()).ok();
            }
            outcome.or_else(|error| if error.is_io_error() { Err(error) } else { Ok(()) })
        }))
        .await?;
    }
    Err(unusable("the session was closed"))
}

/// Forgets the readers that have gone, and the channel with the last of them.
fn has_readers(readers: &Readers, channel: &str) -> bool {
    let mut readers = readers.lock();
    let Some(left) = readers.get_mut(channel) else { return false };
    left.retain(|reader| !reader.queue.is_closed());
    let has_readers = !left.is_empty();
    if !has_readers {
        readers.remove(channel);
    }
    has_readers
}

/// A connection that only listens would never learn that a NAT had dropped it.
async fn ping(mut sink: PubSubSink) -> RedisResult<Infallible> {
    loop {
        sleep(CHECK_PERIOD).await;
        in_time(sink.ping::<()>()).await?;
    }
}
