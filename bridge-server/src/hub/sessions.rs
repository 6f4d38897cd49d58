//! A session is one stream or WebSocket, from its greeting to its end.

use std::time::Instant;

use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use super::{CatchUp, Ending, Hub, Message, Outlet, Rate, Resume, catch_up::Held};
use crate::{
    auth::{Grant, User, UserId},
    ids::{SocketId, Token},
    refusal::{Cause, Result},
};

/// Slots are reused and socket ids are not, so a stale id names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId {
    pub(super) slot: usize,
    pub socket: SocketId,
}

pub(super) struct Session<O> {
    pub outlet: O,
    pub socket: SocketId,
    token: Token,
    /// With the session's identity on each presence channel.
    pub channels: Vec<(ChannelName, Option<UserId>)>,
    pub user: Option<Box<User>>,
    pub held: Option<Box<Held>>,
    pub client_events: Rate,
    requests: Rate,
}

impl<O> Session<O> {
    pub fn is_on(&self, channel: &ChannelName) -> bool {
        self.channels.iter().any(|(name, _)| name == channel)
    }

    pub fn member_id(&self, channel: &ChannelName) -> Option<&UserId> {
        self.channels.iter().find(|(name, _)| name == channel)?.1.as_ref()
    }
}

pub struct Opening<O> {
    pub outlet: O,
    pub socket: SocketId,
    /// The random part of the session's token.
    pub secret: [u8; 16],
    /// Each for a different channel.
    pub grants: Vec<Grant>,
    pub resume: Resume,
}

impl<O: Outlet> Hub<O> {
    /// Greets a new session and subscribes it, to all of its channels or, with no message sent, to none.
    pub fn open(&mut self, opening: Opening<O>) -> Result<(SessionId, Option<CatchUp>)> {
        let Opening { outlet, socket, secret, grants, resume } = opening;
        let head = self.admit_session()?;
        let grants = grants.into_iter().map(|grant| grant.for_user(None)).collect::<Result<Vec<_>>>()?;
        self.admit_channels(0, &grants)?;
        let id = self.insert(outlet, socket, secret);
        let channels: Vec<ChannelName> = grants.iter().map(|grant| grant.channel.clone()).collect();
        let greeting = Message::Greeting {
            socket,
            token: self.sessions[id.slot].token,
            channels: channels.clone(),
            activity_timeout: self.rules.activity_timeout,
            cursor: resume.within(head).unwrap_or(head),
        };
        self.send_now(id.slot, &greeting);
        for grant in grants {
            self.join(id.slot, grant);
        }
        Ok((id, self.begin_catch_up(id.slot, channels, resume, true)))
    }

    /// Opens a session that is sent every event on the channels with this prefix, and occupies none of them.
    pub fn open_tap(&mut self, outlet: O, socket: SocketId, secret: [u8; 16], prefix: String) -> Result<SessionId> {
        let head = self.admit_session()?;
        let id = self.insert(outlet, socket, secret);
        self.taps.push((id.slot, prefix));
        self.send_now(id.slot, &Message::Heartbeat(head));
        Ok(id)
    }

    pub fn authenticate(&self, token: &Token) -> Result<SessionId> {
        let slot = token.slot as usize;
        let session = self.sessions.get(slot).filter(|session| session.token == *token).ok_or_else(Token::gone)?;
        Ok(SessionId { slot, socket: session.socket })
    }

    /// Counts one POST or WebSocket frame against `limits.posts_per_second`.
    pub fn throttle(&mut self, id: SessionId, now: Instant) -> Result<()> {
        let slot = self.slot(id)?;
        self.sessions[slot].requests.take(self.rules.limits.posts_per_second, "requests (limits.posts_per_second)", now)
    }

    pub fn outlet(&self, id: SessionId) -> Result<&O> {
        Ok(&self.sessions[self.slot(id)?].outlet)
    }

    /// Forgets a session whose client has gone.
    pub fn close(&mut self, id: SessionId) {
        if let Ok(slot) = self.slot(id) {
            self.remove(slot);
        }
    }

    pub fn end(&mut self, id: SessionId, ending: Ending) {
        if let Ok(slot) = self.slot(id) {
            self.remove(slot).end(ending);
        }
    }

    /// Sends every session away, and admits no more.
    pub fn shut_down(&mut self) {
        self.head = None;
        self.end_where(Ending::Reconnect, |_| true);
    }

    pub(super) fn end_where(&mut self, ending: Ending, chosen: impl Fn(&Session<O>) -> bool) {
        let slots: Vec<usize> = self.sessions.iter().filter(|(_, session)| chosen(session)).map(|s| s.0).collect();
        for slot in slots {
            self.remove(slot).end(ending);
        }
    }

    pub(super) fn slot(&self, id: SessionId) -> Result<usize> {
        self.sessions
            .get(id.slot)
            .filter(|session| session.socket == id.socket)
            .map(|_| id.slot)
            .ok_or_else(Token::gone)
    }

    pub(super) fn remove(&mut self, slot: usize) -> O {
        let session = self.sessions.remove(slot);
        for (channel, member) in session.channels {
            self.leave(slot, channel, member);
        }
        if let Some(user) = session.user {
            self.sign_out(slot, &user);
        }
        self.taps.retain(|(tap, _)| *tap != slot);
        session.outlet
    }

    fn admit_session(&self) -> Result<Cursor> {
        self.rules.limits.check_app_connections(self.sessions.len())?;
        self.head.ok_or_else(|| Cause::Unavailable.because("the bridge is starting or stopping"))
    }

    fn insert(&mut self, outlet: O, socket: SocketId, secret: [u8; 16]) -> SessionId {
        let token = Token::new(self.node, self.sessions.vacant_key(), secret);
        let (client_events, requests) = Default::default();
        let session =
            Session { outlet, socket, token, channels: Vec::new(), user: None, held: None, client_events, requests };
        SessionId { slot: self.sessions.insert(session), socket }
    }
}
