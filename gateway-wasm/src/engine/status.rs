//! What `tabwire.status()` shows. Nothing in it is a credential.

use std::rc::Rc;

use super::tab::{Route, Tab};
use super::{Engine, Millis};
use crate::request::redact;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyStatus {
    pub url: String,
    pub mode: &'static str,
    pub credentials: bool,
    /// Names only.
    pub headers: Vec<String>,
    pub tabs: usize,
    pub upstreams: usize,
    pub since: Millis,
    pub not_shared: Option<&'static str>,
}

impl Engine {
    /// One entry for each key, and for each link, the oldest first.
    pub fn status(&self) -> Vec<KeyStatus> {
        let mut entries: Vec<(&Tab, KeyStatus)> = Vec::new();
        for tab in self.tabs.iter().filter(|tab| tab.route != Route::Over) {
            match entries.iter_mut().find(|(first, _)| are_listed_together(first, tab)) {
                Some((_, entry)) => entry.tabs += 1,
                None => entries.push((tab, self.describe(tab))),
            }
        }
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    fn describe(&self, tab: &Tab) -> KeyStatus {
        let (group, key) = (&tab.group, &tab.group.key);
        let entry = KeyStatus { credentials: key.cookies, tabs: 1, since: tab.joined_at, ..KeyStatus::default() };
        if let Some(link) = self.links.iter().find(|link| link.carries(tab)) {
            return KeyStatus { url: format!("{}/sse", link.bridge.app_url), mode: "link", upstreams: 1, ..entry };
        }
        let upstreams = self.upstreams.iter().filter(|upstream| Rc::ptr_eq(&upstream.group, group)).count();
        let namesake =
            self.tabs.iter().map(|other| &other.group.key).find(|other| other.url == key.url && *other != key);
        let not_shared = match namesake {
            _ if group.is_bound.get() => Some("its first event binds each stream to its own connection"),
            _ if upstreams > 1 => Some("a hand-over is under way"),
            _ if upstreams == 0 => Some("it is waiting for a connection"),
            Some(other) if other.cookies != key.cookies => Some("other streams of this URL differ in credentials"),
            Some(_) => Some("other streams of this URL differ in their headers"),
            None => None,
        };
        let headers =
            key.headers.iter().map(|(name, _)| name.clone()).filter(|name| !name.starts_with("accept")).collect();
        KeyStatus { url: redact(&key.url), mode: group.mode.name(), headers, upstreams, not_shared, ..entry }
    }
}

fn are_listed_together(one: &Tab, other: &Tab) -> bool {
    match (one.route, other.route) {
        (Route::Link(one, _), Route::Link(other, _)) => one == other,
        (Route::Link(..), _) | (_, Route::Link(..)) => false,
        _ => Rc::ptr_eq(&one.group, &other.group),
    }
}
