//! Finds a user, a socket or a channel on a node: its open streams, and its latest refusals.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    connection::Stream,
    diagnosis::{AppRefusals, Entry, Incident},
    model::{NodeId, SocketId},
    refusal::Cause,
    shard::{Found, Shards},
};

/// Of connections, and again of refusals.
const MAX_RESULTS: usize = 100;

#[derive(Serialize)]
pub struct Lookup {
    nodes: usize,
    unanswered: usize,
    #[serde(flatten)]
    findings: Findings,
}

/// What one node knows, or several together.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// There are more connections than these.
    truncated: bool,
    connections: Vec<OnNode<Found>>,
    /// Newest first.
    refusals: Vec<OnNode<Entry>>,
    /// Of the whole app, whatever was looked for.
    refusal_counts: BTreeMap<Cause, u64>,
}

#[derive(Serialize, Deserialize)]
struct OnNode<T> {
    node: String,
    #[serde(flatten)]
    item: T,
}

/// Searches this node.
pub struct Finder {
    pub node: NodeId,
    pub shards: Arc<Shards>,
    pub refusals: AppRefusals,
}

impl Lookup {
    /// Of so many `nodes`, these answered.
    pub(super) fn of(nodes: usize, answers: impl IntoIterator<Item = Findings>) -> Self {
        let mut lookup = Self { nodes, unanswered: nodes, findings: Findings::default() };
        for findings in answers {
            lookup.unanswered = lookup.unanswered.saturating_sub(1);
            lookup.findings.add(findings);
        }
        lookup
    }
}

impl Finder {
    pub fn find(&self, text: &str) -> Findings {
        let (connections, refusals) = match text {
            "" => (Vec::new(), self.refusals.latest(MAX_RESULTS, |_| true)),
            _ => self.search(text),
        };
        let mut findings = Findings::default();
        findings.add(Findings {
            truncated: false,
            connections: self.on_this_node(connections),
            refusals: self.on_this_node(refusals),
            refusal_counts: self.refusals.counts(),
        });
        findings
    }

    /// A subscription to a private channel names no user. So a user is first traced to sockets: those that are the
    /// user's, and those that said so and were refused.
    fn search(&self, text: &str) -> (Vec<Found>, Vec<Entry>) {
        let refused = self.refusals.latest(MAX_RESULTS, |incident| incident.user.as_deref() == Some(text));
        let refused = refused.into_iter().filter_map(|entry| entry.incident.socket_id);
        let mut sockets: HashSet<String> = refused.chain([text.to_owned()]).collect();

        let ids: Vec<SocketId> = sockets.iter().filter_map(|socket| socket.clone().try_into().ok()).collect();
        let is_wanted = |stream: &Stream| {
            ids.contains(&stream.socket)
                || stream.is_signed_in_as(text)
                || stream.is_member_as(text)
                || stream.channels().any(|name| is_named(name, text))
        };
        let connections = self.shards.find(is_wanted, MAX_RESULTS + 1);
        let signed_in = connections.iter().filter(|found| found.user.as_deref() == Some(text));
        sockets.extend(signed_in.map(|found| found.socket_id.to_string()));

        let concerns = |incident: &Incident| {
            incident.user.as_deref() == Some(text)
                || incident.socket_id.as_ref().is_some_and(|socket| sockets.contains(socket))
                || incident.channels.iter().any(|name| is_named(name, text))
        };
        (connections, self.refusals.latest(MAX_RESULTS, concerns))
    }

    fn on_this_node<T>(&self, items: Vec<T>) -> Vec<OnNode<T>> {
        items.into_iter().map(|item| OnNode { node: format!("{:08x}", self.node.0), item }).collect()
    }
}

impl Findings {
    fn add(&mut self, other: Self) {
        self.connections.extend(other.connections);
        self.truncated |= other.truncated || self.connections.len() > MAX_RESULTS;
        self.connections.truncate(MAX_RESULTS);
        self.refusals.extend(other.refusals);
        self.refusals.sort_by_key(|refusal| Reverse(refusal.item.at));
        self.refusals.truncate(MAX_RESULTS);
        for (cause, count) in other.refusal_counts {
            *self.refusal_counts.entry(cause).or_default() += count;
        }
    }
}

/// A channel is also known by its last words: Echo's users write `orders` for `private-orders`, and a user's own
/// channel ends in the user's id.
fn is_named(channel: &str, text: &str) -> bool {
    channel.strip_suffix(text).is_some_and(|start| !start.ends_with(|c: char| c.is_ascii_alphanumeric()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_named_by_whole_words_at_its_end() {
        for text in ["private-App.Models.User.17", "App.Models.User.17", "17"] {
            assert!(is_named("private-App.Models.User.17", text), "{text}");
        }
        for text in ["7", "private", "User"] {
            assert!(!is_named("private-App.Models.User.17", text), "{text}");
        }
    }
}
