//! Which of the pages that have streams are in view, hidden, or gone. A worker is not told, and has to ask.

use super::context::Context;
use super::io::{Action, Presence};
use super::reply::Reply;
use super::timers::{Millis, Timer};

#[derive(Default)]
pub struct Pages {
    pages: Vec<Page>,
    looked_at: Millis,
}

struct Page {
    client: String,
    presence: Presence,
    since: Millis,
}

impl Pages {
    /// Notes a change.
    pub fn note(&mut self, now: Millis, client: &str, presence: Presence) {
        self.pages.retain(|page| page.client != client);
        self.pages.push(Page { client: client.into(), presence, since: now });
    }

    /// A page that sends a request has come back.
    pub fn forget_absence(&mut self, client: &str) {
        self.pages.retain(|page| page.client != client || page.presence != Presence::Absent);
    }

    /// What was last seen of a page, and since when.
    pub fn presence(&self, client: &str) -> Option<(Presence, Millis)> {
        self.pages.iter().find(|page| page.client == client).map(|page| (page.presence, page.since))
    }

    /// Since when the page has been like this, if it is.
    pub fn since(&self, client: &str, wanted: Presence) -> Option<Millis> {
        self.presence(client).filter(|(presence, _)| *presence == wanted).map(|(_, since)| since)
    }

    /// Asks the browser about every page, if `timer` has run since the last time.
    pub fn look(&mut self, cx: &mut Context, replies: &[Reply], timer: Timer) {
        if replies.is_empty() || !cx.clock.has_run(timer, self.looked_at) {
            return;
        }
        let mut clients = Vec::new();
        for reply in replies {
            if !clients.contains(&reply.client) {
                clients.push(reply.client.clone());
            }
        }
        self.pages.retain(|page| clients.contains(&page.client));
        self.looked_at = cx.clock.now;
        cx.clock.has_run(timer, self.looked_at);
        cx.act(Action::LookUp(clients));
    }
}
