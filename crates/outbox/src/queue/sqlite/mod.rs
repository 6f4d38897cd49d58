//! The store of a single node: one SQLite file for each app that uses it, so that no app waits for another.

mod devices;
mod events;
mod file;
mod folder;
mod intake;
mod log;
mod queue;
mod sql;
mod store;
mod upgrade;

pub use self::{file::Durability, folder::Folder};
