//! The places of the WebSockets that were told to reconnect. Every node has them all, since a client may return to any.
//!
//! The tabs of one browser have one fingerprint. So their bookmarks are merged, and as many new WebSockets may take the
//! result as were told to reconnect.

use std::collections::HashMap;

use rpds::HashTrieMapSync;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::model::{Bookmark, Fingerprint};

/// How long a client has to connect again. Pusher's libraries do so at once.
const RECONNECT_SECONDS: u64 = 10;
/// How long it then has to be authorised for its channels.
pub const REJOIN_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Bookmarks(HashMap<Fingerprint, Client>);

#[derive(Default)]
struct Client {
    places: Places,
    /// Its WebSockets that have not come back.
    away: usize,
    left_at: u64,
}

/// Where one client left its channels. A clone is a snapshot, and costs the same at any size.
#[derive(Clone, Default)]
pub struct Places(HashTrieMapSync<ChannelName, Place>);

#[derive(Clone, Copy)]
struct Place {
    cursor: Option<Cursor>,
    left_at: u64,
}

impl Bookmarks {
    pub fn add(&mut self, Bookmark { client, cursors }: &Bookmark, second: u64) {
        let client = self.0.entry(*client).or_default();
        for (channel, cursor) in cursors {
            // If two sockets are away from different places, nothing will tell which of them has come back.
            let is_awaited = |other: &&Place| client.away > 0 && other.left_at >= client.left_at;
            let rival = client.places.0.get(channel).filter(is_awaited);
            let cursor = cursor.filter(|_| rival.is_none_or(|rival| rival.cursor == *cursor));
            client.places.0.insert_mut(channel.clone(), Place { cursor, left_at: second });
        }
        if client.away == 0 {
            client.left_at = second;
        }
        client.away += 1;
    }

    /// None unless one of the client's WebSockets is away.
    pub fn places(&self, client: Fingerprint) -> Option<Places> {
        self.0.get(&client).filter(|client| client.away > 0).map(|client| client.places.clone())
    }

    pub fn returned(&mut self, client: Fingerprint) {
        if let Some(client) = self.0.get_mut(&client) {
            client.away = client.away.saturating_sub(1);
        }
    }

    pub fn expire(&mut self, second: u64) {
        self.0.retain(|_, client| {
            if second > client.left_at + RECONNECT_SECONDS {
                client.away = 0;
            }
            for (channel, place) in &client.places.0.clone() {
                if second > place.left_at + REJOIN_SECONDS {
                    client.places.0.remove_mut(channel);
                }
            }
            client.away > 0 || !client.places.0.is_empty()
        });
        self.0.shrink_to(2 * self.0.len());
    }
}

impl Places {
    /// Gives each channel's place once. `Some(None)` is a place that is not known.
    pub fn take(&mut self, channel: &ChannelName) -> Option<Option<Cursor>> {
        let cursor = self.0.get(channel)?.cursor;
        self.0.remove_mut(channel);
        Some(cursor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room() -> ChannelName {
        "private-room".parse().unwrap()
    }

    fn ann() -> Fingerprint {
        Fingerprint::of(&[b"ann"])
    }

    fn left_at(seq: u64) -> Bookmark {
        Bookmark { client: ann(), cursors: vec![(room(), Some(Cursor { epoch: 1, seq }))] }
    }

    fn come_back(bookmarks: &mut Bookmarks) -> Option<Option<u64>> {
        let mut places = bookmarks.places(ann())?;
        bookmarks.returned(ann());
        Some(places.take(&room())?.map(|cursor| cursor.seq))
    }

    #[test]
    fn as_many_sockets_get_the_place_as_left_it() {
        let mut bookmarks = Bookmarks::default();
        bookmarks.add(&left_at(5), 0);
        bookmarks.add(&left_at(5), 0);
        assert!(bookmarks.places(Fingerprint::of(&[b"bob"])).is_none());
        assert_eq!([(); 3].map(|()| come_back(&mut bookmarks)), [Some(Some(5)), Some(Some(5)), None]);
        bookmarks.add(&left_at(9), 0);
        assert_eq!(come_back(&mut bookmarks), Some(Some(9)));
    }

    #[test]
    fn sockets_that_are_away_from_different_places_get_a_gap() {
        let mut bookmarks = Bookmarks::default();
        bookmarks.add(&left_at(5), 0);
        bookmarks.add(&left_at(9), 1);
        assert_eq!([(); 2].map(|()| come_back(&mut bookmarks)), [Some(None); 2]);
    }

    #[test]
    fn a_client_that_stays_away_is_forgotten() {
        let mut bookmarks = Bookmarks::default();
        bookmarks.add(&left_at(5), 0);
        bookmarks.expire(RECONNECT_SECONDS + 1);
        assert_eq!(come_back(&mut bookmarks), None);
        bookmarks.expire(REJOIN_SECONDS + 1);
        assert!(bookmarks.0.is_empty());
    }
}
