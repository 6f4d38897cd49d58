//! The values that the other layers pass around: events, records, identities and names.

mod event;
mod identity;
mod ids;
mod message;
mod record;

pub use event::Event;
pub use identity::{Info, Member, User, UserId};
pub use ids::{NodeId, SocketId, Token};
pub use message::{Message, Roster, code};
pub use record::{Claim, Entry, Key, Record, Signal, Stored};
