//! Takes access back. A failover of Redis can lose the last writes before every node has read them, so what was taken
//! back just before the history changed its epoch is taken back again.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tabwire_protocol::channel::ChannelName;
use tokio::time::sleep;

use crate::{hub::Hub, log::Log, model::Signal, refusal::Result};

/// How long a call is kept while the log is in reach, and how many are.
const KEPT_TIME: Duration = Duration::from_secs(60);
const KEPT_CALLS: usize = 10_000;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Revoker {
    hub: Arc<Hub>,
    log: Arc<dyn Log>,
    /// Oldest first.
    calls: Mutex<VecDeque<Call>>,
}

struct Call {
    channels: Vec<ChannelName>,
    epoch: Option<u32>,
    at: Instant,
}

impl Revoker {
    pub(super) fn new(hub: Arc<Hub>, log: Arc<dyn Log>) -> Arc<Self> {
        Arc::new(Self { hub, log, calls: Mutex::default() })
    }

    /// Once it has returned, whatever is published reaches only those who are authorised from then on.
    pub async fn reauthorize(&self, channels: Vec<ChannelName>) -> Result<()> {
        let epoch = self.epoch();
        self.log.signal(Signal::Reauthorize(channels.clone())).await?;
        let mut calls = self.calls.lock();
        if calls.len() == KEPT_CALLS {
            calls.pop_front();
        }
        calls.push_back(Call { channels, epoch, at: Instant::now() });
        Ok(())
    }

    pub(super) async fn repeat_lost(self: Arc<Self>) {
        loop {
            sleep(CHECK_INTERVAL).await;
            while let Some(call) = self.next_lost() {
                if self.reauthorize(call.channels.clone()).await.is_err() {
                    self.calls.lock().push_front(call);
                    break;
                }
            }
        }
    }

    /// Forgets the calls that have lasted, and takes the oldest that is of another epoch.
    fn next_lost(&self) -> Option<Call> {
        self.log.ready().ok()?;
        let epoch = self.epoch();
        let mut calls = self.calls.lock();
        while calls.pop_front_if(|call| call.epoch == epoch && call.at.elapsed() > KEPT_TIME).is_some() {}
        calls.pop_front_if(|call| call.epoch != epoch)
    }

    fn epoch(&self) -> Option<u32> {
        self.hub.head().map(|head| head.epoch)
    }
}
