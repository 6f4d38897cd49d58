//! How the store keeps the devices of Web Push. The rules about them are in `push`; here they are opaque records.

use serde::Serialize;

use crate::error::Reply;

/// An audience is a named set of devices, such as one user's.
pub trait Devices {
    fn device(&self, id: &str, part: Part) -> Reply<'_, Option<String>>;

    fn change_device(&self, change: Change) -> Reply<'_, Changed>;

    /// The first `limit` ids of each audience that sort strictly between `after` and `before`.
    fn members(&self, audiences: &[String], after: &str, before: &str, limit: usize) -> Reply<'_, Vec<Vec<String>>>;

    fn tally(&self, name: &str) -> Reply<'_, i64>;

    /// The app's VAPID key. If it has none yet, `candidate` becomes it.
    fn vapid_key(&self, candidate: &str) -> Reply<'_, String>;
}

/// A device is stored in two parts, because every delivery reads the first and the second can be large.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Definition,
    Interests,
}

/// Creates, edits or deletes a device, as a whole or not at all.
#[derive(Serialize)]
pub struct Change {
    pub id: String,
    /// The definition that must be stored now.
    pub expected: Option<String>,
    /// The new definition and interests. `None` deletes the device.
    pub parts: Option<[String; 2]>,
    pub joins: Vec<String>,
    pub leaves: Vec<String>,
    pub tallies: Vec<Tally>,
}

/// A step of a named counter. It may not rise beyond `limit`.
#[derive(Serialize)]
pub struct Tally {
    pub name: String,
    pub step: i64,
    pub limit: i64,
}

#[derive(Debug, PartialEq)]
pub enum Changed {
    Done,
    /// The device is not as expected.
    Conflict,
    /// The tally of this name is at its limit.
    AtLimit(String),
}
