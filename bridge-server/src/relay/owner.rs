//! The one place in a cluster that holds the upstream sockets, and turns their reports into history and claims.

use std::{
    collections::{HashMap, HashSet},
    iter, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use tabwire_protocol::channel::ChannelName;
use tokio::sync::{mpsc, watch};

use super::{
    Health,
    client::{Command, News, Report},
    demand::{Demand, Order, Subscription},
    feed::{Exit, Feed, Succession},
    inbox::{Inbox, Mail},
    recent::Recent,
    socket::{Dialer, Serial, SocketReport},
};
use crate::{
    config::Config,
    hub::Hub,
    model::{Event, Info, Key, Signal, Stored, UserId},
    publisher::Publisher,
};

const BATCH: usize = 256;

struct Socket {
    serial: Serial,
    channels: HashSet<ChannelName>,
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
    /// None until the log has been asked.
    leads: Option<bool>,
    next_serial: Serial,
    reporter: mpsc::Sender<SocketReport>,
    reports: mpsc::Receiver<SocketReport>,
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
        let (reporter, reports) = mpsc::channel(BATCH);
        Self {
            dialer,
            hub,
            publisher,
            health,
            demand: Demand::new(Duration::from_secs(config.history.seconds.into()), config.limits.channels),
            recent: Recent::default(),
            leads: None,
            next_serial: 0,
            reporter,
            reports,
            sockets: HashMap::new(),
            channels: HashMap::new(),
            unstored: Vec::new(),
            unsent: Vec::new(),
            changed: HashSet::new(),
        }
    }

    pub async fn run(mut self, inbox: Arc<Inbox>) {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            let mut reports = Vec::new();
            tokio::select! {
                _ = ticks.tick() => self.recent.forget_old(Instant::now()),
                () = inbox.has_mail.notified() => {}
                _ = self.reports.recv_many(&mut reports, BATCH) => {}
            }
            // An exclusion is signalled before its event is sent, so signals are read before reports.
            let Mail { to_review, signals, dropped_signals } = inbox.take();
            signals.into_iter().for_each(|signal| self.signal(signal));
            if dropped_signals > 0 {
                let problem = "the relay fell behind, and dropped client events or the socket_id of publishes";
                tracing::error!(app = self.dialer.app_id, count = dropped_signals, "{problem}");
            }
            reports.into_iter().for_each(|report| self.report(report));
            self.follow_demand(to_review);
            self.store().await;
            self.update_claims();
        }
    }

    fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::Passing(event) => self.recent.remember(event, Instant::now()),
            Signal::ClientEvent(event) if event.except.is_some() => {
                if let Some(socket) = self.sockets.get(&event.user_id) {
                    socket.commands.send(Command::ClientEvent(event.clone())).ok();
                    self.recent.remember(event, Instant::now());
                }
            }
            _ => {}
        }
    }

    /// Every node keeps track of the demand, since any may lead next.
    fn follow_demand(&mut self, to_review: HashSet<Subscription>) {
        let census = self.hub.census();
        let now = Instant::now();
        let review = |subscription| self.demand.review(subscription, &census, now);
        let mut orders: Vec<Order> = to_review.into_iter().filter_map(review).collect();
        orders.extend(iter::from_fn(|| self.demand.expire(now)));

        let leads = self.publisher.log.leads();
        match (self.leads.replace(leads), leads) {
            (Some(true), true) => self.carry_out(orders),
            (_, true) => self.take_lead(),
            (Some(false), false) => {}
            (_, false) => self.give_up_lead(),
        }
    }

    fn take_lead(&mut self) {
        self.health.send_replace(Health::Connecting);
        // The shared socket is open with or without channels, because it tells whether the upstream is well.
        self.socket(None);
        self.carry_out(self.demand.all());
    }

    fn give_up_lead(&mut self) {
        self.health.send_replace(Health::Well);
        for socket in mem::take(&mut self.sockets).into_values() {
            socket.channels.iter().for_each(|name| self.drop_listener(name, socket.serial, Exit::Left));
        }
        // Another node may have stored these by now, and whichever leads next begins with a gap.
        self.unstored.clear();
    }

    fn carry_out(&mut self, orders: Vec<Order>) {
        for order in orders {
            match order {
                Order::Subscribe(subscription, info) => self.subscribe(subscription, info),
                Order::Unsubscribe(subscription) => self.unsubscribe(subscription),
            }
        }
    }

    fn subscribe(&mut self, Subscription { user, channel }: Subscription, info: Info) {
        let socket = self.socket(user);
        socket.channels.insert(channel.clone());
        socket.commands.send(Command::Subscribe(channel.clone(), info)).ok();
        let serial = socket.serial;
        self.channels.entry(channel).or_default().feed.add(serial);
    }

    fn unsubscribe(&mut self, Subscription { user, channel }: Subscription) {
        let Some(socket) = self.sockets.get_mut(&user) else { return };
        socket.channels.remove(&channel);
        socket.commands.send(Command::Unsubscribe(channel.clone())).ok();
        let serial = socket.serial;
        if socket.channels.is_empty() && user.is_some() {
            self.sockets.remove(&user);
        }
        self.drop_listener(&channel, serial, Exit::Left);
    }

    /// Dials it if it is not there.
    fn socket(&mut self, user: Option<UserId>) -> &mut Socket {
        self.sockets.entry(user).or_insert_with_key(|user| {
            self.next_serial += 1;
            let commands = self.dialer.dial(user.clone(), self.next_serial, self.reporter.clone());
            Socket { serial: self.next_serial, channels: HashSet::new(), commands }
        })
    }

    fn report(&mut self, SocketReport { user, serial, report }: SocketReport) {
        let Some(socket) = self.sockets.get(&user).filter(|socket| socket.serial == serial) else { return };
        let is_shared = user.is_none();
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
                for name in socket.channels.clone() {
                    self.restart_listener(&name, serial);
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
        event.except = self.recent.take_exclusion(&event);
        event.user_id = None;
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
        for event in mem::take(&mut self.unsent) {
            self.publisher.log.signal(Signal::ClientEvent(event)).await.ok();
        }
        let batch = mem::take(&mut self.unstored);
        let channels: HashSet<ChannelName> = batch.iter().map(|stored| stored.channel().clone()).collect();
        if !batch.is_empty() && self.publisher.publish(batch.into_iter().map(Into::into).collect()).await.is_err() {
            self.unstored.extend(channels.into_iter().map(Stored::Gap));
        }
    }

    /// Brings the claims up to date. Through an outage the last roster stands, and the next is compared with it.
    fn update_claims(&mut self) {
        for name in mem::take(&mut self.changed) {
            let Some(Channel { feed, is_settled, claims }) = self.channels.get_mut(&name) else { continue };
            let members = feed.roster().into_iter().flatten();
            let mut due: HashMap<Key, Info> =
                members.map(|(id, info)| (Key::UpstreamMember(name.clone(), id.clone()), info.clone())).collect();
            due.extend(is_settled.then(|| (Key::Relayed(name.clone()), None)));
            let is_outage = feed.lead().is_none() && !feed.is_empty();
            let stands = |key: &Key| due.contains_key(key) || (is_outage && matches!(key, Key::UpstreamMember(..)));
            claims.extract_if(|key| !stands(key)).for_each(|key| self.hub.release(key));
            // A subscriber is let in once the channel is relayed, and must find the whole roster.
            let mut new: Vec<_> = due.into_iter().filter(|(key, _)| claims.insert(key.clone())).collect();
            new.sort_by_key(|(key, _)| matches!(key, Key::Relayed(_)));
            new.into_iter().for_each(|(key, info)| self.hub.hold(key, info));
            if feed.is_empty() {
                self.channels.remove(&name);
            }
        }
    }
}
