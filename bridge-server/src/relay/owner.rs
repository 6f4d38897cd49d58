//! The one place in a cluster that holds the upstream sockets, and turns their reports into history and claims.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tabwire_protocol::channel::ChannelName;
use tokio::sync::{broadcast, mpsc, watch};

use super::{
    Health,
    client::{News, Report, Wants},
    demand::{Demand, Plan},
    feed::{Exit, Feed, Succession},
    recent::Recent,
    socket::{Command, Dialer, Serial},
};
use crate::{
    config::Config,
    hub::Hub,
    model::Event,
    model::UserId,
    model::{Claim, Key, Signal, Stored},
    publisher::Publisher,
};

const BATCH: usize = 256;

struct Socket {
    serial: Serial,
    wants: Wants,
    commands: mpsc::UnboundedSender<Command>,
}

#[derive(Default)]
struct Channel {
    feed: Feed,
    is_settled: bool,
    /// What this node claims for it.
    claims: HashSet<Key>,
}

pub struct Owner {
    dialer: Arc<Dialer>,
    hub: Arc<Hub>,
    publisher: Publisher,
    health: watch::Sender<Health>,
    demand: Demand,
    recent: Recent,
    next_serial: Serial,
    sockets: HashMap<Option<UserId>, Socket>,
    channels: HashMap<ChannelName, Channel>,
    unstored: Vec<Stored>,
    unsent: Vec<Event>,
    /// The channels whose claims may be out of date.
    changed: HashSet<ChannelName>,
}

impl Owner {
    pub fn new(
        dialer: Arc<Dialer>,
        config: &Config,
        hub: Arc<Hub>,
        publisher: Publisher,
        health: watch::Sender<Health>,
    ) -> Self {
        let demand = Demand::new(Duration::from_secs(config.history.seconds.into()), config.limits.channels);
        let (recent, sockets, channels, unstored, unsent, changed) = Default::default();
        Self {
            dialer,
            hub,
            publisher,
            health,
            demand,
            recent,
            next_serial: 0,
            sockets,
            channels,
            unstored,
            unsent,
            changed,
        }
    }

    pub async fn run(mut self, mut signals: broadcast::Receiver<Signal>) {
        let (reporter, mut reports) = mpsc::channel(BATCH);
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            let mut batch = Vec::new();
            let mut must_plan = tokio::select! {
                _ = ticks.tick() => true,
                signal = signals.recv() => signal.map_or(true, |signal| self.signal(signal)),
                _ = reports.recv_many(&mut batch, BATCH) => false,
            };
            // An exclusion is signalled before its event is sent, so signals are read before reports.
            while let Ok(signal) = signals.try_recv() {
                must_plan |= self.signal(signal);
            }
            for (serial, report) in batch {
                self.report(serial, report);
            }
            let leads = self.publisher.log.leads();
            if must_plan || (!leads && !self.sockets.is_empty()) {
                self.plan(leads, &reporter);
            }
            // Another node may have stored these by now, and whichever leads next begins with a gap.
            if !leads {
                self.unstored.clear();
            }
            self.store().await;
            self.claim();
        }
    }

    /// Returns whether the demand may have changed.
    fn signal(&mut self, signal: Signal) -> bool {
        match signal {
            Signal::Passing(event) => self.recent.remember(event, Instant::now()),
            Signal::ClientEvent(event) if event.except.is_some() => {
                if let Some(socket) = self.sockets.get(&event.user_id) {
                    socket.commands.send(Command::ClientEvent(event.clone())).ok();
                    self.recent.remember(event, Instant::now());
                }
            }
            Signal::Claim(Claim { key: Key::Channel(_) | Key::Member(..) | Key::Wanted(..), count, .. }) => {
                return count <= 1;
            }
            _ => {}
        }
        false
    }

    fn plan(&mut self, leads: bool, reporter: &mpsc::Sender<(Serial, Report)>) {
        let now = Instant::now();
        self.recent.forget_old(now);
        // Every node keeps track of what lingers, since any may lead next.
        let plan = self.demand.plan(&self.hub.census(), now);
        let mut plan = if leads { plan } else { Plan::new() };
        match (self.sockets.is_empty(), plan.is_empty()) {
            (_, true) => drop(self.health.send_replace(Health::Well)),
            (true, false) => drop(self.health.send_replace(Health::Connecting)),
            (false, false) => {}
        }
        for user in plan.keys() {
            self.sockets.entry(user.clone()).or_insert_with(|| {
                self.next_serial += 1;
                let commands = self.dialer.dial(user.clone(), self.next_serial, reporter.clone());
                Socket { serial: self.next_serial, wants: Wants::new(), commands }
            });
        }
        for (user, mut socket) in std::mem::take(&mut self.sockets) {
            let wants = plan.remove(&user);
            self.redirect(&mut socket, wants.clone().unwrap_or_default());
            self.sockets.extend(wants.map(|_| (user, socket)));
        }
    }

    fn redirect(&mut self, socket: &mut Socket, wants: Wants) {
        if socket.wants.keys().eq(wants.keys()) {
            return;
        }
        for name in socket.wants.keys().filter(|name| !wants.contains_key(*name)) {
            self.drop_listener(name, socket.serial, Exit::Left);
        }
        for name in wants.keys().filter(|name| !socket.wants.contains_key(*name)) {
            self.channels.entry(name.clone()).or_default().feed.add(socket.serial);
        }
        socket.wants = wants.clone();
        socket.commands.send(Command::Want(wants)).ok();
    }

    fn report(&mut self, serial: Serial, report: Report) {
        let is_shared = self.sockets.get(&None).is_some_and(|shared| shared.serial == serial);
        match report {
            Report::Channel(name, news) => self.news(serial, name, news),
            Report::Connected if is_shared => {
                tracing::info!(app = self.dialer.app_id, "connected to the upstream");
                self.health.send_replace(Health::Well);
            }
            Report::Connected => {}
            Report::Disconnected(reason) => {
                let health = Health::Failing(reason.clone());
                if is_shared && self.health.send_replace(health.clone()) != health {
                    tracing::error!(app = self.dialer.app_id, reason, "the upstream is failing");
                }
                let socket = self.sockets.values().find(|socket| socket.serial == serial);
                for name in socket.map(|socket| socket.wants.clone()).unwrap_or_default().keys() {
                    self.restart_listener(name, serial);
                }
            }
        }
    }

    fn news(&mut self, serial: Serial, name: ChannelName, news: News) {
        let Some(channel) = self.channels.get_mut(&name).filter(|channel| channel.feed.has(serial)) else { return };
        let leads = channel.feed.lead() == Some(serial);
        match news {
            News::Event(event) if self.recent.is_echo(&event) => return,
            News::Event(event) => {
                return channel.feed.hear(serial, event).into_iter().for_each(|event| self.take(event));
            }
            // Reverb caches client events too.
            News::Cached(event) if leads && !event.name.starts_with("client-") => self.take(event),
            News::Gap if leads => self.unstored.push(Stored::Gap(name.clone())),
            News::Cached(_) | News::Gap => {}
            News::Subscribed => {
                channel.feed.subscribed(serial);
                if channel.feed.lead() == Some(serial) {
                    self.unstored.push(Stored::Gap(name.clone()));
                }
            }
            News::Settled => channel.is_settled = true,
            News::Roster(roster) => channel.feed.set_roster(serial, roster),
            News::Refused(reason) => {
                tracing::error!(app = self.dialer.app_id, channel = %name, reason, "the upstream refused a subscription");
            }
        }
        self.changed.insert(name);
    }

    fn take(&mut self, mut event: Event) {
        if event.name.starts_with("client-") && event.channel.is_signed() {
            return self.unsent.push(event);
        }
        (event.except, event.user_id) = (self.recent.take_exclusion(&event), None);
        self.unstored.push(Stored::Event(event));
    }

    fn drop_listener(&mut self, name: &ChannelName, serial: Serial, exit: Exit) {
        let Some(channel) = self.channels.get_mut(name) else { return };
        let Succession { events, is_sure } = channel.feed.remove(serial, exit);
        self.unstored.extend((!is_sure).then(|| Stored::Gap(name.clone())));
        channel.is_settled &= channel.feed.lead().is_some();
        events.into_iter().for_each(|event| self.take(event));
        self.changed.insert(name.clone());
    }

    fn restart_listener(&mut self, name: &ChannelName, serial: Serial) {
        self.drop_listener(name, serial, Exit::Failed);
        self.channels.entry(name.clone()).or_default().feed.add(serial);
    }

    /// What cannot be stored becomes a gap, which is tried again.
    async fn store(&mut self) {
        for event in std::mem::take(&mut self.unsent) {
            self.publisher.log.signal(Signal::ClientEvent(event)).await.ok();
        }
        let batch = std::mem::take(&mut self.unstored);
        let channels: HashSet<ChannelName> = batch.iter().map(|stored| stored.channel().clone()).collect();
        if !batch.is_empty() && self.publisher.publish(batch.into_iter().map(Into::into).collect()).await.is_err() {
            self.unstored.extend(channels.into_iter().map(Stored::Gap));
        }
    }

    /// Brings the claims up to date. Through an outage the last roster stands, and the next is compared with it.
    fn claim(&mut self) {
        for name in self.changed.drain() {
            let Some(Channel { feed, is_settled, claims }) = self.channels.get_mut(&name) else { continue };
            let members = feed.roster().into_iter().flatten();
            let mut due: Vec<_> =
                members.map(|(id, info)| (Key::UpstreamMember(name.clone(), id.clone()), info.clone())).collect();
            due.extend(is_settled.then(|| (Key::Relayed(name.clone()), None)));
            let is_outage = feed.lead().is_none() && !feed.is_empty();
            let stands =
                |key: &Key| (is_outage && matches!(key, Key::UpstreamMember(..))) || due.iter().any(|d| d.0 == *key);
            let hub = &self.hub;
            claims.extract_if(|key| !stands(key)).for_each(|key| hub.release(key));
            due.iter()
                .filter(|(key, _)| claims.insert(key.clone()))
                .for_each(|(key, info)| hub.hold(key.clone(), info.clone()));
            if feed.is_empty() {
                self.channels.remove(&name);
            }
        }
    }
}
