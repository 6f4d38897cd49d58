//! The places of the WebSockets that were told to reconnect. Every node has them all, since a client may return to any.
//!
//! The tabs of one browser have one fingerprint. So their bookmarks are merged, and as many new WebSockets may take the
//! result as were told to reconnect.

use std::collections::HashMap;

use rpds::HashTrieMapSync;
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};

use crate::model::{Bookmark, Fingerprint, Seat};

/// How long a client has to connect again. Pusher's libraries do so at once.
const RECONNECT_SECONDS: u64 = 10;
/// How long it then has to be authorised for its channels.
pub const REJOIN_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Bookmarks {
    clients: HashMap<Fingerprint, Client>,
    /// The channels that WebSockets may be on their way back to, each with the second in which the last one left.
    awaited: HashMap<ChannelName, u64>,
}

#[derive(Default)]
struct Client {
    places: Places,
    /// Its WebSockets that have not come back.
    away: usize,
    left_at: u64,
}

/// Where one client left its channels. A clone is a snapshot, and costs the same at any size.
#[derive(Clone, Default)]
pub struct Places {
    seats: HashTrieMapSync<Seat, Place>,
    /// Some of them are only for a WebSocket that has signed in.
    pub need_sign_in: bool,
}

#[derive(Clone, Copy)]
struct Place {
    cursor: Option<Cursor>,
    left_at: u64,
}

impl Bookmarks {
    pub fn expect_returns<'a>(&mut self, channels: impl IntoIterator<Item = &'a ChannelName>, second: u64) {
        self.awaited.extend(channels.into_iter().map(|channel| (channel.clone(), second)));
    }

    /// To this channel, or to any.
    pub fn expects_returns(&self, channel: Option<&ChannelName>) -> bool {
        channel.map_or(!self.awaited.is_empty(), |channel| self.awaited.contains_key(channel))
    }

    pub fn add(&mut self, Bookmark { client, cursors }: &Bookmark, second: u64) {
        self.expect_returns(cursors.iter().map(|(seat, _)| &seat.channel), second);
        let client = self.clients.entry(*client).or_default();
        for (seat, cursor) in cursors {
            // If two sockets are away from different places, nothing will tell which of them has come back.
            let is_awaited = |other: &&Place| client.away > 0 && other.left_at >= client.left_at;
            let rival = client.places.seats.get(seat).filter(is_awaited);
            let is_certain = seat.can_be_resumed() && rival.is_none_or(|rival| rival.cursor == Some(*cursor));
            let place = Place { cursor: is_certain.then_some(*cursor), left_at: second };
            client.places.seats.insert_mut(seat.clone(), place);
        }
        if client.away == 0 {
            client.left_at = second;
            client.places.need_sign_in = false;
        }
        client.places.need_sign_in |= cursors.iter().any(|(seat, _)| seat.needs_sign_in());
        client.away += 1;
    }

    /// None unless one of the client's WebSockets is away.
    pub fn places(&self, client: Fingerprint) -> Option<Places> {
        self.clients.get(&client).filter(|client| client.away > 0).map(|client| client.places.clone())
    }

    pub fn returned(&mut self, client: Fingerprint) {
        if let Some(client) = self.clients.get_mut(&client) {
            client.away = client.away.saturating_sub(1);
        }
    }

    pub fn expire(&mut self, second: u64) {
        self.awaited.retain(|_, left_at| second <= *left_at + REJOIN_SECONDS);
        self.awaited.shrink_to(2 * self.awaited.len());
        self.clients.retain(|_, client| {
            if second > client.left_at + RECONNECT_SECONDS {
                client.away = 0;
            }
            for (seat, place) in &client.places.seats.clone() {
                if second > place.left_at + REJOIN_SECONDS {
                    client.places.seats.remove_mut(seat);
                }
            }
            client.away > 0 || !client.places.seats.is_empty()
        });
        self.clients.shrink_to(2 * self.clients.len());
    }
}

impl Places {
    /// Gives each place once. `Some(None)` is a place that cannot be resumed.
    pub fn take(&mut self, seat: &Seat) -> Option<Option<Cursor>> {
        let cursor = self.seats.get(seat)?.cursor;
        self.seats.remove_mut(seat);
        Some(cursor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room() -> Seat {
        Seat::new(&"private-room".parse().unwrap(), Some(&"ann".into()))
    }

    fn ann() -> Fingerprint {
        Fingerprint::of(&[b"ann"])
    }

    fn left_at(seq: u64) -> Bookmark {
        Bookmark { client: ann(), cursors: vec![(room(), Cursor { epoch: 1, seq })] }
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
        assert!(bookmarks.clients.is_empty() && !bookmarks.expects_returns(None));
    }
}
