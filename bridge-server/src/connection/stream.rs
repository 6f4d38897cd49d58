//! A stream is what one client sees: a WebSocket, a direct event stream, or one of the streams on a link.

use std::time::Instant;

use tabwire_protocol::{channel::ChannelName, link::StreamId};

use super::Rate;
use crate::{
    model::{Event, Message, SocketId, Token, User, UserId},
    refusal::{Cause, Result},
    transport::Format,
};

const CLIENT_EVENTS_PER_SECOND: u32 = 10;

pub struct Stream {
    /// Its number on its connection.
    pub id: StreamId,
    pub socket: SocketId,
    pub token: Token,
    pub format: Format,
    pub subscriptions: Vec<Subscription>,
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
}

impl Stream {
    pub fn new(id: StreamId, socket: SocketId, token: Token, format: Format, former: Vec<SocketId>) -> Self {
        let details = (!former.is_empty()).then(|| Box::new(Details { former, ..Details::default() }));
        Self { id, socket, token, format, subscriptions: Vec::new(), is_behind: false, needs_heartbeat: false, details }
    }

    pub fn subscription(&self, channel: &ChannelName) -> Option<&Subscription> {
        self.subscriptions.iter().find(|subscription| subscription.channel == *channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &ChannelName> {
        self.subscriptions.iter().map(|subscription| &subscription.channel)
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
