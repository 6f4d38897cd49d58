//! Which of a shard's streams follow which channels and users. Each change here is also claimed in the census.

use std::sync::Arc;

use tabwire_protocol::{channel::ChannelName, link::StreamId};

use super::{Slot, index::Index};
use crate::{
    auth::Grant,
    connection::{Budget, Stream, Subscription},
    hub::{ClaimsGuard, Hub},
    model::{Key, User, UserId},
};

pub struct Audiences {
    hub: Arc<Hub>,
    pub channels: Index<ChannelName>,
    pub watchers: Index<UserId>,
    /// The connections that are sent every event whose channel has this prefix.
    pub taps: Vec<(Slot, String)>,
}

impl Audiences {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, channels: Index::default(), watchers: Index::default(), taps: Vec::new() }
    }

    pub fn join(&mut self, slot: Slot, stream: &mut Stream, budget: &Budget, grant: &Grant, claims: &mut ClaimsGuard) {
        let channel = self.channels.shared(grant.channel.clone());
        let is_first = self.channels.insert(channel.clone(), slot, stream.id);
        budget.add_subscription(&channel, is_first);
        claims.hold(Key::Channel(channel.clone()), None);
        if let Some(member) = &grant.member {
            claims.hold(Key::Member(channel.clone(), member.id.clone()), member.info.clone());
        }
        let member = grant.member.as_ref().map(|member| member.id.clone());
        stream.subscriptions.reserve_exact(1);
        stream.subscriptions.push(Subscription { channel, member });
    }

    pub fn leave(&mut self, slot: Slot, id: StreamId, budget: &Budget, Subscription { channel, member }: Subscription) {
        let was_last = self.channels.remove(&channel, slot, id);
        budget.remove_subscription(&channel, was_last);
        let mut claims = self.hub.claims();
        if let Some(user) = member {
            claims.release(Key::Member(channel.clone(), user));
        }
        claims.release(Key::Channel(channel));
    }

    /// The user's watchlist names nobody twice.
    pub fn sign_in(&mut self, slot: Slot, stream: &mut Stream, user: User) {
        for watched in &user.watchlist {
            self.watchers.insert(watched.clone(), slot, stream.id);
        }
        self.hub.hold(Key::User(user.member.id.clone()), None);
        stream.sign_in(user);
    }

    /// Takes a stream that has ended off all that it followed.
    pub fn forget(&mut self, slot: Slot, mut stream: Stream, budget: &Budget) {
        for subscription in std::mem::take(&mut stream.subscriptions) {
            self.leave(slot, stream.id, budget, subscription);
        }
        let Some(user) = stream.user() else { return };
        for watched in &user.watchlist {
            self.watchers.remove(watched, slot, stream.id);
        }
        self.hub.release(Key::User(user.member.id.clone()));
    }
}
