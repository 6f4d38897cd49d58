//! A stream is what one client sees: a WebSocket, a direct event stream, or one of the streams on a link.

use std::time::{Duration, Instant};

use tabwire_protocol::{channel::ChannelName, cursor::Cursor, link::StreamId};

use super::Rate;
use crate::{
    hub::{Generation, Places, REJOIN_SECONDS},
    model::{Event, Fingerprint, Message, Scope, Seat, SocketId, Token, User, UserId},
    refusal::{Cause, Result},
    transport::Format,
};

const CLIENT_EVENTS_PER_SECOND: u32 = 10;

pub struct Stream {
    /// Its number on its connection.
    pub id: StreamId,
    pub socket: SocketId,
    pub token: Token,
    /// The hub's, from before anything was signed for its socket id.
    pub generation: Generation,
    pub format: Format,
    pub subscriptions: Vec<Subscription>,
    /// What its ids are sealed for, each with the first seq at which it is known to have been allowed in.
    admissions: Vec<(Scope, u64)>,
    /// It is catching up, and its live messages are held.
    pub(super) is_behind: bool,
    /// Its reader's cursor will be out of date when it has caught up.
    pub(super) needs_heartbeat: bool,
    details: Option<Box<Details>>,
}

pub struct Subscription {
    pub channel: ChannelName,
    /// The stream's identity, on a presence channel.
    pub member: Option<UserId>,
}

/// What a stream that only listens never needs.
#[derive(Default)]
struct Details {
    user: Option<User>,
    former: Vec<SocketId>,
    client_events: Rate,
    requests: Rate,
    /// A WebSocket's.
    fingerprint: Option<Fingerprint>,
    /// Where the WebSocket that it follows on from left off, and until when that counts.
    places: Option<(Places, Instant)>,
}

impl Stream {
    pub fn new(
        id: StreamId,
        socket: SocketId,
        token: Token,
        generation: Generation,
        format: Format,
        former: Vec<SocketId>,
    ) -> Self {
        let details = (!former.is_empty()).then(|| Box::new(Details { former, ..Details::default() }));
        Self {
            id,
            socket,
            token,
            generation,
            format,
            subscriptions: Vec::new(),
            admissions: Vec::new(),
            is_behind: false,
            needs_heartbeat: false,
            details,
        }
    }

    pub fn subscription(&self, channel: &ChannelName) -> Option<&Subscription> {
        self.subscriptions.iter().find(|subscription| subscription.channel == *channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &ChannelName> {
        self.subscriptions.iter().map(|subscription| &subscription.channel)
    }

    pub fn unsubscribe(&mut self, channel: &ChannelName) -> Option<Subscription> {
        let index = self.subscriptions.iter().position(|own| own.channel == *channel)?;
        self.admissions.retain(|(scope, _)| !matches!(scope, Scope::Channel(own) if own == channel));
        Some(self.subscriptions.remove(index))
    }

    /// Has its ids sealed for a scope from `since` on. A set is sealed from when all of its channels are.
    pub fn admit(&mut self, scope: Scope, since: u64) {
        match self.admissions.iter_mut().find(|(own, _)| *own == scope) {
            Some((_, latest)) => *latest = since.max(*latest),
            None => {
                self.admissions.reserve_exact(1);
                self.admissions.push((scope, since));
            }
        }
    }

    /// What its id at this seq is sealed for. A replay of its public channels may pass seqs that are before an admission.
    pub fn scopes_at(&self, seq: u64) -> impl Iterator<Item = &Scope> {
        self.admissions.iter().filter(move |(_, since)| *since <= seq).map(|(scope, _)| scope)
    }

    /// The history is a new one, whose seqs say nothing about when it was admitted.
    pub(super) fn enter_epoch(&mut self) {
        self.admissions.iter_mut().for_each(|(_, since)| *since = 0);
        self.needs_heartbeat = true;
    }

    /// Only a WebSocket has one. Other clients keep their own cursors.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.details.as_ref()?.fingerprint
    }

    pub fn set_fingerprint(&mut self, fingerprint: Fingerprint) {
        self.details.get_or_insert_default().fingerprint = Some(fingerprint);
    }

    pub fn follow_on(&mut self, places: Places, now: Instant) {
        self.details.get_or_insert_default().places = Some((places, now + Duration::from_secs(REJOIN_SECONDS)));
    }

    /// Who it is on a channel: the `member` of a presence channel, and otherwise the user that it is signed in as.
    pub fn seat(&self, channel: &ChannelName, member: Option<&UserId>) -> Seat {
        let signed_in = self.user().map(|user| &user.member.id);
        Seat::new(channel, member.or(signed_in))
    }

    /// Where the WebSocket that it follows on from left a seat. `Some(None)` is a place that cannot be resumed.
    pub fn take_place(&mut self, seat: &Seat, now: Instant) -> Option<Option<Cursor>> {
        let (places, deadline) = self.details.as_mut()?.places.as_mut()?;
        places.take(seat).map(|cursor| cursor.filter(|_| now <= *deadline))
    }

    pub fn user(&self) -> Option<&User> {
        self.details.as_ref()?.user.as_ref()
    }

    /// Who it is signed in as or, if nobody, who it is on a presence channel.
    pub fn user_id(&self) -> Option<&UserId> {
        let member = || self.subscriptions.iter().find_map(|subscription| subscription.member.as_ref());
        self.user().map(|user| &user.member.id).or_else(member)
    }

    pub fn sign_in(&mut self, user: User) {
        self.details.get_or_insert_default().user = Some(user);
    }

    pub fn is_signed_in_as(&self, id: &str) -> bool {
        self.user().is_some_and(|user| *user.member.id == *id)
    }

    /// Whether it is this member of some presence channel.
    pub fn is_member_as(&self, id: &str) -> bool {
        self.subscriptions.iter().any(|subscription| subscription.member.as_deref() == Some(id))
    }

    /// Whether a message for one of its channels is for it.
    pub fn wants(&self, message: &Message) -> bool {
        let is_me = |channel, id| self.subscription(channel).is_some_and(|own| own.member.as_ref() == Some(id));
        match message {
            Message::Event { event: Event { except: Some(except), .. }, .. } => !self.has_had(*except),
            // Its roster has held its own user from the start.
            Message::MemberAdded(channel, member) => !is_me(channel, &member.id),
            Message::MemberRemoved(channel, id) => !is_me(channel, id),
            _ => true,
        }
    }

    /// Counts one POST or WebSocket frame.
    pub fn throttle(&mut self, per_second: u32, now: Instant) -> Result<()> {
        self.details.get_or_insert_default().requests.take(per_second, "requests (limits.posts_per_second)", now)
    }

    /// Checks an event that this stream sends to the others on a channel, and marks it as this stream's.
    pub fn client_event(&mut self, event: Event, now: Instant) -> Result<Event> {
        let channel = &event.channel;
        if !event.name.starts_with("client-") {
            return Err(Cause::BadRequest.because("a client event's name must start with client-"));
        }
        if !channel.is_signed() {
            return Err(Cause::Forbidden.because("client events need a private or presence channel"));
        }
        let not_subscribed = || Cause::Forbidden.because(format!("this connection is not subscribed to {channel}"));
        let user_id = self.subscription(channel).ok_or_else(not_subscribed)?.member.clone();
        self.details.get_or_insert_default().client_events.take(CLIENT_EVENTS_PER_SECOND, "client events", now)?;
        Ok(Event { except: Some(self.socket), user_id, ..event })
    }

    fn has_had(&self, socket: SocketId) -> bool {
        socket == self.socket || self.details.as_ref().is_some_and(|details| details.former.contains(&socket))
    }
}
