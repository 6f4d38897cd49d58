//! The members of one presence channel, or those who wait to join it, in the order in which they came.

use rpds::{HashTrieMapSync, RedBlackTreeMapSync};

use crate::model::{Member, UserId};

#[derive(Clone, Default)]
pub struct Members {
    by_rank: RedBlackTreeMapSync<i64, Member>,
    ranks: HashTrieMapSync<UserId, i64>,
}

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_rank.values()
    }

    pub fn count(&self) -> usize {
        self.ranks.size()
    }

    pub fn get(&self, id: &UserId) -> Option<&Member> {
        self.by_rank.get(self.ranks.get(id)?)
    }

    pub fn add(&mut self, member: Member) {
        let rank = self.by_rank.last().map_or(0, |(last, _)| last + 1);
        self.insert(rank, member);
    }

    pub fn add_first(&mut self, member: Member) {
        let rank = self.by_rank.first().map_or(0, |(first, _)| first - 1);
        self.insert(rank, member);
    }

    pub fn remove(&mut self, id: &UserId) {
        if let Some(rank) = self.ranks.get(id) {
            self.by_rank.remove_mut(rank);
        }
        self.ranks.remove_mut(id);
    }

    fn insert(&mut self, rank: i64, member: Member) {
        self.ranks.insert_mut(member.id.clone(), rank);
        self.by_rank.insert_mut(rank, member);
    }
}
