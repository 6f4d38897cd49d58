//! One stream under its shard's lock: it opens, joins and leaves channels, and signs in.

use std::time::Instant;

use indexmap::IndexSet;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor, link::StreamId};

use super::{DIRECT, Shard, Slot};
use crate::{
    auth::Grant,
    census::{Census, Claims},
    connection::{Connection, Ids, Joins, Resume, Start, Stream},
    hub::{ClaimsGuard, Generation},
    model::{EventId, Member, Message, Scope, SocketId, User, UserId, code},
    refusal::{Cause, Result},
    transport::Format,
};

const MAX_WATCHLIST: usize = 100;
/// A URL with more private channels than this gets one seal for them all, which keeps its ids short.
const MAX_SEALS: usize = 8;

/// A stream that has passed authorisation.
pub struct Opening {
    pub id: StreamId,
    pub socket: SocketId,
    /// The hub's, from before anything was signed for `socket`.
    pub generation: Generation,
    pub format: Format,
    pub former: Vec<SocketId>,
    /// Each for a different channel.
    pub grants: Vec<Grant>,
    pub resume: Resume,
}

pub struct Subscriber<'a> {
    pub(super) shard: &'a mut Shard,
    pub(super) slot: Slot,
    pub(super) id: StreamId,
    pub(super) census: &'a Census,
    pub(super) now: Instant,
}

impl Opening {
    /// For a connection of its own, with no channels yet.
    pub fn direct(format: Format, generation: Generation) -> Self {
        let socket = SocketId::generate();
        Self { id: DIRECT, socket, generation, format, former: Vec::new(), grants: Vec::new(), resume: Resume::Fresh }
    }
}

impl Subscriber<'_> {
    pub(super) fn open(&mut self, opening: Opening) -> Result<()> {
        let Opening { id, socket, generation, format, former, grants, resume } = opening;
        let head = self.shard.running_head()?;
        let hub = self.shard.context.hub.clone();
        let channels: Vec<_> = grants.iter().map(|grant| grant.channel.clone()).collect();
        if let Some(channel) = channels.iter().find(|channel| hub.outdates(generation, channel)) {
            return Err(Cause::Unavailable.because(format!("{channel} was reauthorised during this request")));
        }
        let mut claims = hub.claims();
        self.admit_stream()?;
        self.admit_channels(0, &grants, claims.current())?;

        let sealer = self.shard.rules.sealer;
        let private: Vec<_> = channels.iter().filter(|channel| !channel.is_public()).collect();
        let set = (private.len() > MAX_SEALS).then(|| Scope::of_set(private));
        let start = |channel: &ChannelName| (channel.clone(), resume.start(channel, set.as_ref(), head, &sealer));
        let joined: Vec<_> = channels.iter().map(start).collect();

        let token = self.shard.new_token(self.slot);
        let mut stream = Stream::new(id, socket, token, generation, format, former);
        for (channel, start) in joined.iter().filter(|(channel, _)| !channel.is_public()) {
            stream.admit(set.clone().unwrap_or_else(|| Scope::Channel(channel.clone())), start.position(head));
        }
        let last_id = resume.within(head).cloned().unwrap_or_else(|| sealer.id(head, stream.scopes_at(head.seq)));
        self.shard.connections.add_stream(self.slot, stream);
        let activity_timeout = self.shard.rules.activity_timeout;
        self.send(Message::Greeting { socket, token, channels, activity_timeout, id: last_id });
        for grant in grants {
            self.join(grant, None, &mut claims);
        }
        if !joined.is_empty() {
            self.connection().plan(id, &joined, Ids::Keep, head);
        }
        Ok(())
    }

    pub(super) fn open_tap(&mut self, prefix: String) -> Result<()> {
        let head = self.shard.running_head()?;
        self.admit_stream()?;
        let token = self.shard.new_token(self.slot);
        let generation = self.shard.context.hub.generation();
        let stream = Stream::new(self.id, SocketId::generate(), token, generation, Format::Envelope, Vec::new());
        self.shard.connections.add_stream(self.slot, stream);
        self.shard.connections.audiences.taps.push((self.slot, prefix));
        self.send(Message::Heartbeat(head.into()));
        Ok(())
    }

    /// Adds a channel. A repeat is confirmed again, and replays nothing.
    pub fn subscribe(&mut self, grant: Grant, resume: &Resume) -> Result<()> {
        let head = self.shard.running_head()?;
        let channel = grant.channel.clone();
        if let Some(subscription) = self.stream().subscription(&channel) {
            let me = subscription.member.clone().map(|id| Member { id, info: None });
            self.confirm(channel, me, None);
            return Ok(());
        }
        let id = self.id;
        let hub = self.shard.context.hub.clone();
        let sealer = self.shard.rules.sealer;
        let start = resume.start(&channel, None, head, &sealer);
        if hub.outdates(self.stream().generation, &channel) {
            let problem = format!("{channel} was reauthorised after this stream opened; reconnect, and join again");
            let cursor = Cursor { seq: start.position(head), ..head };
            let seat = self.stream().seat(&channel, grant.member.as_ref().map(|member| &member.id));
            let joining = matches!(start, Start::After(_)).then_some((seat, cursor));
            self.shard.connections.reauthorize(self.slot, id, head, joining);
            return Err(Cause::NotFound.because(problem));
        }
        let mut claims = hub.claims();
        let already = self.stream().subscriptions.len();
        self.admit_channels(already, std::slice::from_ref(&grant), claims.current())?;

        if let Some(scope) = Scope::of(&channel) {
            self.stream().admit(scope, start.position(head));
        }
        let is_level = start == Start::Fresh && !channel.is_cached();
        self.join(grant, is_level.then(|| sealer.id_on(head, &channel)), &mut claims);
        self.connection().plan(id, &[(channel, start)], Ids::Omit, head);
        Ok(())
    }

    pub fn unsubscribe(&mut self, channel: &ChannelName) {
        let Some(subscription) = self.stream().unsubscribe(channel) else { return };
        let connections = &mut self.shard.connections;
        let connection = &mut connections.entries[self.slot].connection;
        connection.unplan(self.id, channel);
        connections.audiences.leave(self.slot, self.id, &connection.budget, subscription);
    }

    /// A repeat as the same user is confirmed again and changes nothing.
    pub fn sign_in(&mut self, mut user: User) -> Result<()> {
        let current = self.stream().user().map(|current| current.member.id.clone());
        if current.as_ref().is_some_and(|current| *current != user.member.id) {
            return Err(Cause::Forbidden.because("this connection is already signed in as another user"));
        }
        self.send(Message::SignedIn(user.data.clone()));
        if current.is_some() {
            return Ok(());
        }
        user.watchlist = if self.shard.rules.watchlists { self.watch(&user.watchlist) } else { Vec::new() };
        let connections = &mut self.shard.connections;
        let stream = connections.entries[self.slot].connection.outlet.stream_mut(self.id).expect("it is open");
        connections.audiences.sign_in(self.slot, stream, user);
        Ok(())
    }

    /// Tells the stream who is online. Returns the users that it is to watch.
    fn watch(&mut self, watchlist: &[UserId]) -> Vec<UserId> {
        if watchlist.len() > MAX_WATCHLIST {
            let message = format!("the watchlist is too long; only its first {MAX_WATCHLIST} users are watched");
            self.send(Message::Error { code: Some(code::WATCHLIST_TOO_LONG), message });
        }
        let watched: IndexSet<UserId> = watchlist.iter().take(MAX_WATCHLIST).cloned().collect();
        if !watched.is_empty() {
            let (online, offline) = watched.iter().cloned().partition(|user| self.census.is_online(user));
            self.send(Message::Watchlist { online, offline });
        }
        watched.into_iter().collect()
    }

    fn admit_stream(&mut self) -> Result<()> {
        let limits = self.shard.rules.limits;
        limits.check_app_connections(self.shard.context.metrics.streams.get() as usize)?;
        self.connection().budget.check_streams(1, &limits)
    }

    /// Checks that a stream which is `already` on so many channels may join these too.
    fn admit_channels(&self, already: usize, grants: &[Grant], claims: &Claims) -> Result<()> {
        let limits = &self.shard.rules.limits;
        limits.check_channels_per_stream(already + grants.len())?;
        let new_to_node = grants.iter().filter(|grant| !claims.has_channel(&grant.channel)).count();
        if new_to_node > 0 && claims.channel_count() + new_to_node > limits.channels {
            return Err(Cause::RateLimited.because(format!("the app is at limits.channels, {}", limits.channels)));
        }
        for Grant { channel, member } in grants {
            member.iter().try_for_each(|member| self.census.check_room(channel, &member.id, claims))?;
        }
        let connections = &self.shard.connections;
        let channels = grants.iter().map(|grant| &grant.channel);
        let causes_webhook = |grant: &&Grant| grant.member.is_some() || !claims.has_channel(&grant.channel);
        let joins = Joins {
            subscriptions: grants.len(),
            channels: channels.filter(|channel| !connections.audiences.channels.has(channel, self.slot)).collect(),
            with_webhooks: grants.iter().filter(causes_webhook).count(),
        };
        connections.entries[self.slot].connection.budget.admit(joins, limits, self.now)
    }

    /// `start` is where a subscription that has nothing to catch up with begins.
    fn join(&mut self, grant: Grant, start: Option<EventId>, claims: &mut ClaimsGuard) {
        let connections = &mut self.shard.connections;
        let connection = &mut connections.entries[self.slot].connection;
        let stream = connection.outlet.stream_mut(self.id).expect("it is open");
        connections.audiences.join(self.slot, stream, &connection.budget, &grant, claims);
        self.confirm(grant.channel, grant.member, start);
    }

    /// The confirmation goes ahead of anything held, so that it comes before the replay of its channel.
    fn confirm(&mut self, channel: ChannelName, me: Option<Member>, start: Option<EventId>) {
        let roster = me.map(|me| self.census.roster(&channel, me));
        self.send(Message::Subscribed { channel, roster, start });
    }

    fn send(&mut self, message: Message) {
        let id = self.id;
        self.connection().outlet.send(id, message);
    }

    fn stream(&mut self) -> &mut Stream {
        let id = self.id;
        self.connection().outlet.stream_mut(id).expect("it is open")
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.shard.connections.entries[self.slot].connection
    }
}
