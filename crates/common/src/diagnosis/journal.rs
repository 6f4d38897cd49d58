//! An app's latest refusals, in bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::refusal::{Cause, Refusal};

/// Entries kept of each cause, so that a flood of one does not push out the others.
const ENTRIES_PER_CAUSE: usize = 500;
/// How far back an equal entry is looked for.
const FOLD_DISTANCE: usize = 32;
const MESSAGE_BYTES: usize = 500;
const NAME_BYTES: usize = 200;
const CHANNELS_PER_ENTRY: usize = 10;

/// Whom a refusal concerned, as far as is known. The user is the one claimed, since a refused signature proves nothing.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub socket: Option<String>,
    pub user: Option<String>,
    /// One name, or several with a space between.
    pub channel: Option<String>,
}

impl Subject {
    /// The user that a `channel_data` or a `user_data` names.
    pub fn claiming(json: &str) -> Self {
        let data: Value = serde_json::from_str(json).unwrap_or_default();
        let user = data.get("user_id").or(data.get("id"));
        Self { user: user.map(|id| id.as_str().map_or_else(|| id.to_string(), String::from)), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Of the latest repeat, in Unix milliseconds.
    pub at: i64,
    pub count: u64,
    #[serde(flatten)]
    pub incident: Incident,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub cause: Cause,
    pub message: String,
    pub socket_id: Option<String>,
    pub user: Option<String>,
    pub channels: Vec<String>,
}

impl Incident {
    pub fn new(refusal: &Refusal, subject: &Subject) -> Self {
        let name = |text: &str| clip(text, NAME_BYTES).to_owned();
        let channels = subject.channel.as_deref().unwrap_or_default().split_ascii_whitespace();
        Self {
            cause: refusal.cause,
            message: clip(&refusal.message, MESSAGE_BYTES).into(),
            socket_id: subject.socket.as_deref().map(name),
            user: subject.user.as_deref().map(name),
            channels: channels.take(CHANNELS_PER_ENTRY).map(name).collect(),
        }
    }
}

/// The entries of one cause, oldest first.
#[derive(Default)]
pub struct Journal(VecDeque<Entry>);

impl Journal {
    pub fn add(&mut self, incident: Incident, at: i64) {
        let repeated = self.0.iter().rev().take(FOLD_DISTANCE).position(|entry| entry.incident == incident);
        let earlier = repeated.and_then(|distance| self.0.remove(self.0.len() - 1 - distance));
        if self.0.len() == ENTRIES_PER_CAUSE {
            self.0.pop_front();
        }
        self.0.push_back(Entry { at, count: 1 + earlier.map_or(0, |entry| entry.count), incident });
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter()
    }
}

pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn incident(user: impl ToString) -> Incident {
        Incident::new(&Cause::Forbidden.because("no"), &Subject { user: Some(user.to_string()), ..Subject::default() })
    }

    #[test]
    fn a_repeat_is_counted_and_becomes_the_newest() {
        let mut journal = Journal::default();
        for (at, user) in [(1, "ann"), (2, "bob"), (3, "ann")] {
            journal.add(incident(user), at);
        }
        let entries: Vec<_> = journal.entries().map(|e| (e.incident.user.as_deref().unwrap(), e.at, e.count)).collect();
        assert_eq!(entries, [("bob", 2, 1), ("ann", 3, 2)]);
    }

    #[test]
    fn a_flood_takes_bounded_memory() {
        let mut journal = Journal::default();
        for n in 0..2000 {
            journal.add(incident(format!("{n}{}", "é".repeat(1000))), n);
        }
        assert_eq!(journal.entries().count(), ENTRIES_PER_CAUSE);
        assert!(journal.entries().all(|entry| entry.incident.user.as_ref().unwrap().len() <= NAME_BYTES));
    }

    #[test]
    fn the_claimed_user_is_read_from_either_form() {
        let user = |json| Subject::claiming(json).user;
        assert_eq!(user(r#"{"user_id":7}"#).as_deref(), Some("7"));
        assert_eq!(user(r#"{"id":"ann"}"#).as_deref(), Some("ann"));
        assert_eq!(user("not JSON"), None);
    }
}
