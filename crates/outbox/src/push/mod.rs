//! Web Push (RFC 8030): messages that reach a browser while no page of the site is open.
//!
//! A browser gets a [`Subscription`] from its vendor's push service, and the `registry` stores that as a device. The
//! `publisher` turns a publish into one job for each device of its audiences. `delivery` encrypts a job's message and
//! sends it to the push service. The jobs wait in the app's queues, and the same couriers carry them as carry webhooks.

pub(crate) mod api;
mod audience;
mod content;
pub(crate) mod delivery;
mod device;
mod encryption;
mod handle;
mod job;
mod keyring;
mod publisher;
mod rates;
mod registry;
mod service;
mod subscription;
mod token;

pub use self::{
    audience::Audience,
    content::{Content, Notification, Web},
    device::Interests,
    handle::Push,
    registry::{Registration, Registry},
    subscription::Subscription,
    token::User,
};
pub use crate::account::PushConfig as Config;
