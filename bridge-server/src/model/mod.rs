//! The values that the other layers pass around: events, records, identities and names.

mod bookmark;
mod event;
mod event_id;
mod identity;
mod ids;
mod message;
mod record;

pub use bookmark::{Bookmark, Fingerprint, Seat};
pub use event::Event;
pub use event_id::{EventId, Scope, Sealer};
pub use identity::{Info, Member, User, UserId};
pub use ids::{NodeId, SocketId, Token};
pub use message::{Message, Roster, code};
pub use record::{Claim, Entry, Key, Record, Signal, Stored};
