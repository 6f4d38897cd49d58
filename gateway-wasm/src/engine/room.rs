//! The six connections that HTTP/1.1 allows an origin, and which key gives some up when they run out.

use std::rc::Rc;

use super::group::Group;
use super::handover::{PATIENCE, SKEW};
use super::stream::{Route, Stream};
use super::upstream::Upstream;
use super::{Action, Engine, Finish, Head};
use crate::request::{Request, redact};

/// One of the six is left to the page.
pub const SLOTS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1: each stream takes a connection.
    Limited,
    /// HTTP/2 or 3.
    Multiplexed,
    /// It is HTTPS, and no response has come yet.
    Unknown,
}

impl Protocol {
    /// Script is told a response's protocol only once it has ended, so this goes by what HTTP/2 abolished: the headers
    /// about the connection, and the reason phrase. CORS hides the first, and some servers leave out the second.
    pub fn of(request: &Request, head: Option<&Head>) -> Self {
        if request.url.starts_with("http:") {
            return Self::Limited;
        }
        let Some(head) = head.filter(|head| !head.is_carried) else { return Self::Unknown };
        let is_limited = if request.same_origin {
            ["connection", "keep-alive", "transfer-encoding"].iter().any(|name| head.header(name).is_some())
        } else {
            !head.status_text.is_empty() && !head.status_text.starts_with("HTTP/")
        };
        if is_limited { Self::Limited } else { Self::Multiplexed }
    }
}

/// What a merge without proof could cost a key's streams; the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// Its connections have not differed.
    Alike,
    /// They have, but most of their events are common.
    MostlyAlike,
    /// It has one connection, which a joining stream's would replace.
    Unknown,
    Different,
}

impl Engine {
    pub(super) fn protocol(&self, origin: &str) -> Protocol {
        let upstreams = self.upstreams.iter().filter(|one| one.group.origin() == origin).map(|one| one.protocol);
        let links = self.links.iter().filter(|link| link.origin() == origin).map(|link| link.protocol);
        upstreams.chain(links).find(|protocol| *protocol != Protocol::Unknown).unwrap_or(Protocol::Unknown)
    }

    /// How many of the origin's limited connections the gateway holds.
    pub(super) fn slots_in_use(&self, origin: &str) -> usize {
        if self.protocol(origin) == Protocol::Multiplexed {
            return 0;
        }
        let links = self.links.iter().filter(|link| !link.is_carried() && link.origin() == origin);
        let has_proxy_link = self.upstreams.iter().any(|one| one.is_carried && one.group.origin() == origin)
            || self.links.iter().any(|link| link.is_carried() && link.origin() == origin);
        self.connections(origin).count() + links.count() + usize::from(has_proxy_link)
    }

    /// The origin's upstreams that the proxy does not carry.
    pub(super) fn connections<'a>(&'a self, origin: &'a str) -> impl Iterator<Item = &'a Upstream> {
        self.upstreams.iter().filter(move |upstream| !upstream.is_carried && upstream.group.origin() == origin)
    }

    /// Whether a stream has waited so long for one of this origin's slots that hand-overs must hurry.
    pub(super) fn is_starved(&self, origin: &str) -> bool {
        let is_overdue = |stream: &Stream| matches!(stream.route, Route::Waiting { since } if self.now >= since + SKEW);
        let slots_in_use = self.slots_in_use(origin);
        let is_awaited = || self.streams.iter().any(|stream| is_overdue(stream) && stream.group.origin() == origin);
        slots_in_use > SLOTS || (slots_in_use == SLOTS && is_awaited())
    }

    /// Whether a hand-over that is sure to end will free one of the origin's slots.
    pub(super) fn has_hand_over(&self, origin: &str) -> bool {
        self.connections(origin).any(|old| old.group.may_guess() && self.has_successor(old))
    }

    /// Ends the streams of pages in the back/forward cache, which only may return. Says whether there were any.
    pub(super) fn drop_absent_streams(&mut self, origin: &str) -> bool {
        let is_absent = |stream: &&mut Stream| {
            stream.absent_since.is_some() && stream.route != Route::Over && stream.group.origin() == origin
        };
        self.streams.iter_mut().filter(is_absent).map(|stream| stream.finish(Finish::Error)).count() > 0
    }

    /// The key in `auto` that could give up a connection at the least risk. `joiner` is the key that wants one.
    pub(super) fn safest_key(&self, origin: &str, joiner: Option<&Rc<Group>>) -> Option<(Risk, Rc<Group>)> {
        let candidates = self.connections(origin).filter_map(|upstream| {
            let group = &upstream.group;
            let is_spared = group.may_guess() || group.is_bound.get() || group.is_one_shot.get();
            let is_joined = joiner.is_some_and(|joiner| Rc::ptr_eq(joiner, group));
            (!is_spared && (is_joined || self.has_successor(upstream))).then(|| (self.risk(group), group.clone()))
        });
        candidates.min_by_key(|(risk, _)| *risk)
    }

    fn risk(&self, group: &Rc<Group>) -> Risk {
        let own = || (0..self.upstreams.len()).filter(|index| Rc::ptr_eq(&self.upstreams[*index].group, group));
        let likeness = group.likeness.get();
        if likeness.has_differed() {
            if likeness.is_mostly_common() { Risk::MostlyAlike } else { Risk::Different }
        } else if own().count() == 1 {
            Risk::Unknown
        } else if own().all(|index| self.is_like_its_elder(index)) {
            Risk::Alike
        } else {
            Risk::Different
        }
    }

    /// Lets a key be merged as in `share`, unless its responses are so young that they may be about to end.
    pub(super) fn crowd(&mut self, risk: Risk, group: &Rc<Group>) {
        let age = if risk <= Risk::MostlyAlike { SKEW } else { PATIENCE };
        let is_old =
            |upstream: &Upstream| Rc::ptr_eq(&upstream.group, group) && self.now >= upstream.tape.sent_at + age;
        if !self.upstreams.iter().any(is_old) {
            return;
        }
        group.is_crowded.set(true);
        if risk <= Risk::MostlyAlike {
            group.patient_since.set(self.now);
        }
        if matches!(risk, Risk::MostlyAlike | Risk::Different) && !group.was_warned.replace(true) {
            self.actions.push(Action::Warn(format!(
                "the connections to {} differ, but are being merged because the site would otherwise freeze. A tab \
                 may get another tab's events. `tabwire proxy` or HTTP/2 gives each tab its own; a rule with mode \
                 \"direct\" forbids the merge.",
                redact(&group.key.url)
            )));
        }
    }

    /// An origin can come to hold all six before its protocol is known, or when the proxy goes away.
    pub(super) fn relieve_full_origins(&mut self) {
        let mut origins: Vec<String> = Vec::new();
        for upstream in self.upstreams.iter().filter(|one| !one.is_carried && one.protocol == Protocol::Limited) {
            if !origins.iter().any(|origin| origin == upstream.group.origin()) {
                origins.push(upstream.group.origin().into());
            }
        }
        for origin in origins {
            let is_stuck = self.slots_in_use(&origin) > SLOTS && !self.has_hand_over(&origin);
            if is_stuck
                && !self.drop_absent_streams(&origin)
                && let Some((risk, group)) = self.safest_key(&origin, None)
            {
                self.crowd(risk, &group);
            }
        }
    }
}
