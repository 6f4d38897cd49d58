//! Sign-in, watchlists, and ending a user's streams.

use indexmap::IndexSet;
use tabwire_protocol::link::StreamId;

use super::{Locked, Shard, Slot};
use crate::{
    connection::Stream,
    model::{Key, Message, User, UserId, code},
    refusal::{Cause, Result},
};

const MAX_WATCHLIST: usize = 100;

impl Locked<'_> {
    /// A repeat as the same user is confirmed again and changes nothing.
    pub fn sign_in(&mut self, id: StreamId, mut user: User) -> Result<()> {
        let current = self.stream(id).user().map(|current| current.member.id.clone());
        if current.as_ref().is_some_and(|current| *current != user.member.id) {
            return Err(Cause::Forbidden.because("this connection is already signed in as another user"));
        }
        self.connection().send(id, Message::SignedIn(user.data.clone()));
        if current.is_some() {
            return Ok(());
        }
        user.watchlist = if self.shard.rules.watchlists { self.watch(id, &user.watchlist) } else { Vec::new() };
        self.shard.context.hub.hold(Key::User(user.member.id.clone()), None);
        self.stream(id).sign_in(user);
        Ok(())
    }

    /// Returns the users that the stream now watches.
    fn watch(&mut self, id: StreamId, watchlist: &[UserId]) -> Vec<UserId> {
        if watchlist.len() > MAX_WATCHLIST {
            let message = format!("the watchlist is too long; only its first {MAX_WATCHLIST} users are watched");
            self.connection().send(id, Message::Error { code: Some(code::WATCHLIST_TOO_LONG), message });
        }
        let watched: IndexSet<UserId> = watchlist.iter().take(MAX_WATCHLIST).cloned().collect();
        for user in &watched {
            self.shard.watchers.insert(user.clone(), self.slot, id);
        }
        if !watched.is_empty() {
            let (online, offline) = watched.iter().cloned().partition(|user| self.census.is_online(user));
            self.connection().send(id, Message::Watchlist { online, offline });
        }
        watched.into_iter().collect()
    }
}

impl Shard {
    pub(super) fn sign_out(&mut self, slot: Slot, id: StreamId, user: &User) {
        for watched in &user.watchlist {
            self.watchers.remove(watched, slot, id);
        }
        self.context.hub.release(Key::User(user.member.id.clone()));
    }

    pub(super) fn terminate(&mut self, user: &str, with_members: bool) {
        let is_theirs = |stream: &&Stream| stream.is_signed_in_as(user) || (with_members && stream.is_member_as(user));
        let mut ending = Vec::new();
        for (slot, entry) in &self.entries {
            let streams = entry.connection.streams().iter().filter(is_theirs);
            ending.extend(streams.map(|stream| (slot, stream.id)));
        }
        for (slot, id) in ending {
            self.refuse_stream(slot, id, code::UNAUTHORIZED, "the app ended this user's connections");
        }
    }
}
