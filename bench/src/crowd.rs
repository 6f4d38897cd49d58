//! Many subscribers on one event loop.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use mio::{Events, Interest, Poll, Token};

use crate::ledger::Tally;
use crate::payload::Payloads;
use crate::publisher::{Published, Schedule};
use crate::subscriber::{Common, Subscriber};
use crate::target::Target;

/// How long the server may make no progress before a measurement fails.
pub const PATIENCE: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(2);

pub struct Crowd<'a> {
    pub common: Common<'a>,
    /// Subscriber `n` listens to channel `n % channels`.
    channels: usize,
    subscribers: Vec<Subscriber>,
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
}

impl<'a> Crowd<'a> {
    pub fn new(target: &'a Target, payloads: &'a Payloads, channels: usize) -> Result<Self> {
        Ok(Self {
            common: Common { target, payloads, subscribed: 0, latencies: Vec::new(), reads: 0, last_id: Vec::new() },
            channels,
            subscribers: Vec::new(),
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            buffer: vec![0; 256 * 1024],
        })
    }

    /// One subscriber, on the first channel.
    pub fn of_one(target: &'a Target, payloads: &'a Payloads) -> Result<Self> {
        let mut crowd = Self::new(target, payloads, 1)?;
        crowd.join(1, 1, None)?;
        Ok(crowd)
    }

    pub fn delivered(&self) -> usize {
        self.common.latencies.len()
    }

    /// Subscribes `count` clients, with at most `window` of them waiting for the server at a time.
    pub fn join(&mut self, count: usize, window: usize, cursor: Option<&str>) -> Result<()> {
        for index in 0..count {
            self.run_until("subscriptions", |crowd| index.saturating_sub(crowd.common.subscribed) < window)?;
            let mut subscriber = Subscriber::connect(self.common.target, index, index % self.channels, cursor)
                .with_context(|| format!("connecting subscriber {index}"))?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut subscriber.socket, Token(index), interest)?;
            subscriber.advance(&mut self.common, &mut self.buffer, false)?;
            self.subscribers.push(subscriber);
        }
        self.run_until("subscriptions", |crowd| crowd.common.subscribed >= count)
    }

    /// Reads until `done`. A closed subscriber is a failure.
    pub fn run_until(&mut self, awaited: &str, done: impl Fn(&Self) -> bool) -> Result<()> {
        let mut progress = (self.common.subscribed, self.delivered());
        let mut since = Instant::now();
        while !done(self) {
            if let Some(index) = self.turn()? {
                let count = self.subscribers[index].ledger.tally.count;
                bail!("the server closed subscriber {index} after {count} events");
            }
            let (subscribed, delivered) = (self.common.subscribed, self.delivered());
            if (subscribed, delivered) != progress {
                (progress, since) = ((subscribed, delivered), Instant::now());
            }
            ensure!(
                since.elapsed() < PATIENCE,
                "waited {PATIENCE:?} for {awaited}, with {subscribed} subscribed and {delivered} delivered"
            );
        }
        Ok(())
    }

    /// Reads while the schedule publishes, until it has everything that the server acknowledged.
    pub fn follow(&mut self, schedule: &Schedule) -> Result<Published> {
        let published = thread::scope(|scope| {
            let publishers = scope.spawn(|| schedule.run());
            self.run_until("publishes", |_| publishers.is_finished())?;
            publishers.join().expect("a publisher returns its errors")
        })?;
        self.receive(&published.tallies)?;
        Ok(published)
    }

    /// Reads until every subscriber has what the server acknowledged on its channel.
    pub fn receive(&mut self, published: &[Tally]) -> Result<()> {
        let due: usize = self.subscribers.iter().map(|subscriber| published[subscriber.ledger.channel].count).sum();
        self.run_until(&format!("{due} deliveries"), |crowd| crowd.delivered() >= due)
    }

    pub fn audit(&self, published: &[Tally]) -> Result<()> {
        self.subscribers.iter().enumerate().try_for_each(|(index, Subscriber { ledger, .. })| {
            let first = &self.subscribers[ledger.channel].ledger;
            ledger.audit(published[ledger.channel], first).with_context(|| format!("subscriber {index}"))
        })
    }

    /// Reads until the server closes a subscriber, or has sent no event for `silence`. Tells whether it closed one.
    pub fn drain(&mut self, silence: Duration) -> Result<bool> {
        let mut since = Instant::now();
        while since.elapsed() < silence {
            let before = self.delivered();
            if self.turn()?.is_some() {
                return Ok(true);
            }
            if self.delivered() > before {
                since = Instant::now();
            }
        }
        Ok(false)
    }

    /// Serves the sockets that are ready, and names a subscriber that the server closed.
    fn turn(&mut self) -> Result<Option<usize>> {
        self.poll.poll(&mut self.events, Some(TICK))?;
        let mut closed = None;
        for event in &self.events {
            let Token(index) = event.token();
            let subscriber = &mut self.subscribers[index];
            subscriber
                .advance(&mut self.common, &mut self.buffer, event.is_read_closed())
                .with_context(|| format!("subscriber {index}"))?;
            closed = closed.or(subscriber.closed.then_some(index));
        }
        Ok(closed)
    }
}
