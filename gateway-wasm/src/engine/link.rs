//! The gateway's end of a link: one connection that carries all the streams of one app on a bridge.

use std::rc::Rc;

use tabwire_protocol::link::{Attach, Changes, Decoder, Frame, HEADER, MAX_ATTACHES, Refused, StreamId, VERSION};

use super::admission::MAX_LINK_FAILURES;
use super::tab::{Route, Tab};
use super::tape::Cutter;
use super::{Action, Engine, Finish, Head, Millis, PostId, PostResult, UpstreamId};
use crate::request::{BridgeKey, Request};

/// Changes gather while a POST is out. After this long a second one goes, so that one slow attach delays no other.
const POST_OVERLAP: Millis = 500;
const MAX_POSTS: usize = 2;

/// Well below a bridge's or a proxy's limit on a body.
const MAX_POST_BYTES: usize = 256 << 10;

/// The pause after a POST has failed.
const POST_BACKOFF: Millis = 1000;

/// A link that owes its hello or a stream's greeting for this long is dead, or buffered by a proxy.
const SILENCE: Millis = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    Queued,
    Posted(PostId),
    Attached { at: Millis },
}

pub struct Link {
    pub id: UpstreamId,
    pub bridge: BridgeKey,
    /// The head of each of its streams.
    head: Rc<Head>,
    decoder: Decoder,
    secret: Option<String>,
    heard_at: Millis,
    posts: Vec<Post>,
    next_post_at: Millis,
    /// Streams that the bridge may be serving, which must be detached once no tab reads them.
    attached: Vec<StreamId>,
}

struct Post {
    id: PostId,
    attach: Vec<StreamId>,
    detach: Vec<StreamId>,
}

impl Link {
    pub fn origin(&self) -> &str {
        Request::origin_of(&self.bridge.app_url)
    }

    fn answer(&self, refused: &Refused) -> Finish {
        let mut headers = self.head.headers.clone();
        headers.retain(|(name, _)| name != "content-type" && name != "transfer-encoding");
        headers.push(("content-type".into(), refused.content_type.clone()));
        Finish::Answer { status: refused.status, headers, body: refused.body.clone() }
    }

    pub fn carries(&self, tab: &Tab) -> bool {
        matches!(tab.route, Route::Link(id, _) if id == self.id)
    }
}

pub fn is_link(head: &Head) -> bool {
    head.headers.iter().any(|(name, value)| name == HEADER && value.parse() == Ok(VERSION))
}

impl Engine {
    pub(super) fn link_index(&self, id: UpstreamId) -> Option<usize> {
        self.links.iter().position(|link| link.id == id)
    }

    /// A probe was answered with a link. Its tab is attached like any other.
    pub(super) fn on_link_opened(&mut self, index: usize, mut head: Head) {
        let probe = self.upstreams.remove(index);
        for tab in self.tabs.iter_mut().filter(|tab| tab.reads(probe.id)) {
            tab.route = Route::Link(probe.id, Attachment::Queued);
        }
        head.headers.retain(|(name, _)| name != HEADER);
        self.links.push(Link {
            id: probe.id,
            bridge: probe.group.bridge.clone().expect("only a bridge's URL is probed"),
            head: Rc::new(head),
            decoder: Decoder::default(),
            secret: None,
            heard_at: self.now,
            posts: Vec::new(),
            next_post_at: self.now,
            attached: Vec::new(),
        });
    }

    pub(super) fn on_link_chunk(&mut self, index: usize, chunk: &[u8]) {
        let link = &mut self.links[index];
        link.heard_at = self.now;
        let Ok(frames) = link.decoder.push(chunk) else { return self.drop_link(index, &Finish::Error) };
        for frame in frames {
            let (streams, pieces) = match frame {
                Frame::To { streams, block } => (streams, Some(Cutter::default().cut(&block))),
                Frame::End(streams) => (streams, None),
                Frame::Hello { version, secret } => {
                    link.secret = (version == VERSION).then_some(secret);
                    continue;
                }
                Frame::Heartbeat => continue,
            };
            for tab in self.tabs.iter_mut().filter(|tab| link.carries(tab) && streams.contains(tab.id.0)) {
                tab.open(&link.head);
                match &pieces {
                    Some(pieces) => pieces.iter().for_each(|piece| tab.deliver(self.now, piece)),
                    None => tab.finish(Finish::Close),
                }
            }
            if pieces.is_none() {
                link.attached.retain(|stream| !streams.contains(*stream));
            }
        }
    }

    /// Open streams end, to resume by cursor. The others try a new link.
    pub(super) fn drop_link(&mut self, index: usize, finish: &Finish) {
        let link = self.links.remove(index);
        self.actions.push(Action::Abort(link.id));
        for tab in self.tabs.iter_mut().filter(|tab| link.carries(tab)) {
            if tab.is_open() {
                tab.finish(finish.clone());
            } else {
                tab.link_failures += 1;
                tab.interrupt(self.now);
            }
        }
    }

    pub(super) fn on_posted(&mut self, id: PostId, result: &PostResult) {
        let Some(index) = self.links.iter().position(|link| link.posts.iter().any(|post| post.id == id)) else {
            return;
        };
        if let PostResult::Status(404) = result {
            return self.drop_link(index, &Finish::Error);
        }
        let link = &mut self.links[index];
        let post = link.posts.extract_if(.., |post| post.id == id).next().expect("the link was found by this post");
        link.next_post_at = self.now;
        link.attached.extend(post.attach);
        match result {
            PostResult::Done(refused) => link.attached.retain(|id| refused.iter().all(|one| one.stream != *id)),
            _ => {
                link.attached.extend(post.detach);
                link.next_post_at += POST_BACKOFF;
            }
        }
        for tab in self.tabs.iter_mut().filter(|tab| tab.route == Route::Link(link.id, Attachment::Posted(id))) {
            tab.route = Route::Link(link.id, Attachment::Attached { at: self.now });
            match result {
                PostResult::Done(refused) => {
                    if let Some(refused) = refused.iter().find(|refused| refused.stream == tab.id.0) {
                        tab.finish(link.answer(refused));
                    }
                }
                // Its greeting has come, so only the answer was lost.
                _ if tab.is_open() => {}
                // A passing fault. The stream ends as the bridge itself would end it, and its reader tries again.
                PostResult::Failed | PostResult::Status(408 | 429 | 502..=504) => {
                    tab.open(&link.head);
                    tab.finish(Finish::Error);
                }
                // Something on the way forbids the POST, but may allow the GET.
                PostResult::Status(_) => {
                    tab.link_failures = MAX_LINK_FAILURES;
                    tab.interrupt(self.now);
                }
            }
        }
    }

    /// Closes the links that are unused or dead, and POSTs the others' changes.
    pub(super) fn tend_links(&mut self) {
        for index in (0..self.links.len()).rev() {
            let link = &self.links[index];
            let is_silent = self.now >= link.heard_at + SILENCE;
            let is_owed = |tab: &Tab| match tab.route {
                Route::Link(_, Attachment::Attached { at }) => !tab.is_open() && self.now >= at + SILENCE,
                _ => link.secret.is_none(),
            };
            let mut tabs = self.tabs.iter().filter(|tab| link.carries(tab)).peekable();
            if tabs.peek().is_none() || (is_silent && tabs.any(is_owed)) {
                self.drop_link(index, &Finish::Error);
            } else if link.posts.len() < MAX_POSTS && self.now >= link.next_post_at {
                self.post_changes(index);
            }
        }
    }

    fn post_changes(&mut self, index: usize) {
        let id = PostId(self.next_id());
        let link = &mut self.links[index];
        let Some(secret) = link.secret.clone() else { return };
        let is_read = |stream| {
            self.tabs.binary_search_by_key(&stream, |tab| tab.id.0).is_ok_and(|at| link.carries(&self.tabs[at]))
        };
        let has_leavers =
            self.tabs.iter().filter(|tab| link.carries(tab) && is_attached(tab)).count() < link.attached.len();
        let detach: Vec<_> = link.attached.iter().copied().filter(|stream| has_leavers && !is_read(*stream)).collect();
        let queued = Route::Link(link.id, Attachment::Queued);
        let first_queued = self.tabs.iter().find(|tab| tab.route == queued);
        let sender = first_queued.or_else(|| self.tabs.iter().find(|tab| !detach.is_empty() && link.carries(tab)));
        let Some(request) = sender.map(|tab| tab.request.clone()) else { return };

        let (mut attach, mut bytes) = (Vec::new(), 0);
        for tab in self.tabs.iter_mut().filter(|tab| tab.route == queued && tab.request.has_identity_of(&request)) {
            if attach.len() == MAX_ATTACHES || bytes > MAX_POST_BYTES {
                break;
            }
            let cursor = Some(&tab.resume.cursor).filter(|cursor| !cursor.is_empty());
            let last_event_id = cursor.map(|cursor| String::from_utf8_lossy(cursor).into_owned());
            attach.push(Attach { stream: tab.id.0, query: tab.request.query().into(), last_event_id });
            bytes += tab.request.query().len() + tab.resume.cursor.len();
            tab.route = Route::Link(link.id, Attachment::Posted(id));
        }
        link.attached.retain(|stream| !detach.contains(stream));
        link.posts.push(Post { id, attach: attach.iter().map(|one| one.stream).collect(), detach: detach.clone() });
        link.next_post_at = self.now + POST_OVERLAP;
        let url = format!("{}/link", link.bridge.app_url);
        self.actions.push(Action::Post { post: id, url, request, changes: Changes { secret, attach, detach } });
    }
}

fn is_attached(tab: &Tab) -> bool {
    matches!(tab.route, Route::Link(_, Attachment::Attached { .. }))
}
