//! Sign-in, watchlists, and ending a user's connections.

use super::{Ending, Hub, Key, Message, Outlet, SessionId, unindex};
use crate::{
    auth::{User, UserId},
    refusal::{Cause, Result},
};

const MAX_WATCHLIST: usize = 100;
const WATCHLIST_TOO_LONG: u16 = 4302;

impl<O: Outlet> Hub<O> {
    /// A repeat as the same user is confirmed again and changes nothing.
    pub fn sign_in(&mut self, id: SessionId, mut user: User) -> Result<()> {
        let slot = self.slot(id)?;
        let current = self.sessions[slot].user.as_ref();
        if current.is_some_and(|current| current.member.id != user.member.id) {
            return Err(Cause::Forbidden.because("this connection is already signed in as another user"));
        }
        self.send_now(slot, &Message::SignedIn(user.data.clone()));
        if current.is_some() {
            return Ok(());
        }
        if !self.rules.watchlists {
            user.watchlist.clear();
        }
        self.watch(slot, &mut user.watchlist);
        self.hold(Key::User(user.member.id.clone()), None);
        self.sessions[slot].user = Some(Box::new(user));
        Ok(())
    }

    pub(super) fn sign_out(&mut self, slot: usize, user: &User) {
        for watched in &user.watchlist {
            unindex(&mut self.watchers, watched, slot);
        }
        self.release(Key::User(user.member.id.clone()));
    }

    pub(super) fn terminate(&mut self, id: &UserId) {
        self.end_where(Ending::Terminated, |session| session.user.as_ref().is_some_and(|user| user.member.id == *id));
    }

    pub(super) fn tell_watchers(&mut self, id: UserId, is_online: bool) {
        let slots = self.watchers.get(&id).into_iter().flatten().copied().collect();
        let (online, offline) = if is_online { (vec![id], vec![]) } else { (vec![], vec![id]) };
        self.send_to(slots, &Message::Watchlist { online, offline });
    }

    fn watch(&mut self, slot: usize, watchlist: &mut Vec<UserId>) {
        if watchlist.len() > MAX_WATCHLIST {
            watchlist.truncate(MAX_WATCHLIST);
            let message = format!("the watchlist is too long; only its first {MAX_WATCHLIST} users are watched");
            self.send_now(slot, &Message::Error { code: Some(WATCHLIST_TOO_LONG), message });
        }
        watchlist.retain(|id| self.watchers.entry(id.clone()).or_default().insert(slot));
        if !watchlist.is_empty() {
            let is_online = |id: &UserId| self.census.count(&Key::User(id.clone())) > 0;
            let (online, offline) = watchlist.iter().cloned().partition(is_online);
            self.send_now(slot, &Message::Watchlist { online, offline });
        }
    }
}
