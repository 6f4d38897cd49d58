//! One app's durable queues. Nothing here knows what a webhook or a push message is.
//!
//! An [`Entry`] is an event with the queues that it is for. The [`Store`] keeps the event once, and gives each of those
//! queues a [`Delivery`] that refers to it. `dispatch` runs a `courier` for each queue that has work, which hands what
//! is due to the queue's [`Receivers`] and writes each [`Attempt`] back. A delivery stays due until then, so a crash can
//! repeat one but never lose it.

mod courier;
mod delivery;
mod devices;
pub mod dispatch;
mod entry;
mod limits;
mod missed;
mod queues;
mod receivers;
pub mod redis;
pub mod sqlite;
mod store;
pub mod upkeep;

#[cfg(test)]
pub use self::store::{News, Retention, Status};
pub use self::{
    delivery::{Attempt, Delivery, Outcome, PushDetails},
    devices::{Change, Changed, Part, Tally},
    entry::{Entry, Handling, Identity, Movement, Route, Source, delivery_id, repeatable_delivery_id},
    limits::{CHUNK, PUSH_LOG},
    missed::{Loss, Missed},
    queues::{Queues, Sent},
    receivers::{Receivers, Report, Schedule},
    store::{Redelivery, Store, Work},
};
