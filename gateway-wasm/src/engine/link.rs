//! The gateway's end of a link: one connection that carries all the streams of one app on a bridge.

use std::rc::Rc;

use tabwire_protocol::link::{
    Attach, Changes, Decoder, Frame, HEADER, HEARTBEAT_HEADER, MAX_ATTACHES, Refused, VERSION,
};

use super::admission::MAX_LINK_FAILURES;
use super::room::Protocol;
use super::stream::{Route, Stream};
use super::tape::Cutter;
use super::upstream::{Role, Upstream};
use super::{Action, Engine, Finish, Head, Millis, PostId, PostResult, StreamId, UpstreamId};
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

/// A link is dead once it has missed two heartbeats by this much.
const HEARTBEAT_GRACE: Millis = 3000;

/// For this long after a link has died in silence, other connections are doubted too.
const DOUBT: Millis = 60_000;

/// A probe that has no answer after this long is then sent again.
const DOUBTED_PROBE_WAIT: Millis = 4000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    Queued,
    Posted(PostId),
    Attached { at: Millis },
}

pub struct Link {
    pub id: UpstreamId,
    pub bridge: BridgeKey,
    pub protocol: Protocol,
    /// The longest that it can be silent and alive, if that is known.
    longest_silence: Option<Millis>,
    /// The head of each of its streams.
    head: Rc<Head>,
    decoder: Decoder,
    secret: Option<String>,
    heard_at: Millis,
    posts: Vec<Post>,
    next_post_at: Millis,
    /// Streams that the bridge may be serving, which must be detached once no stream reads them.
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

    pub fn is_carried(&self) -> bool {
        self.head.is_carried
    }

    fn answer(&self, refused: &Refused) -> Finish {
        let mut headers = self.head.headers.clone();
        headers.retain(|(name, _)| name != "content-type" && name != "transfer-encoding");
        headers.push(("content-type".into(), refused.content_type.clone()));
        Finish::Answer { status: refused.status, headers, body: refused.body.clone() }
    }

    pub fn carries(&self, stream: &Stream) -> bool {
        matches!(stream.route, Route::Link(id, _) if id == self.id)
    }
}

pub fn is_link(head: &Head) -> bool {
    head.header(HEADER).is_some_and(|version| version.parse() == Ok(VERSION))
}

impl Engine {
    pub(super) fn link_index(&self, id: UpstreamId) -> Option<usize> {
        self.links.iter().position(|link| link.id == id)
    }

    /// A probe was answered with a link. Its stream is attached like any other.
    pub(super) fn on_link_opened(&mut self, index: usize, mut head: Head) {
        let probe = self.upstreams.remove(index);
        for stream in self.streams.iter_mut().filter(|stream| stream.reads(probe.id)) {
            stream.route = Route::Link(probe.id, Attachment::Queued);
        }
        // The proxy watches its own connection, and outlasts a cut that would look like silence here.
        let heartbeat = head.header(HEARTBEAT_HEADER).filter(|_| !head.is_carried);
        let heartbeat = heartbeat.and_then(|seconds| seconds.parse::<u32>().ok());
        head.headers.retain(|(name, _)| name != HEADER && name != HEARTBEAT_HEADER);
        self.links.push(Link {
            id: probe.id,
            bridge: probe.group.bridge.clone().expect("only a bridge's URL is probed"),
            protocol: Protocol::of(&probe.request, Some(&head)),
            longest_silence: heartbeat.map(|seconds| 2000 * Millis::from(seconds) + HEARTBEAT_GRACE),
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
            for stream in self.streams.iter_mut().filter(|stream| link.carries(stream) && streams.contains(stream.id.0))
            {
                stream.open(&link.head);
                match &pieces {
                    Some(pieces) => pieces.iter().for_each(|piece| stream.deliver(self.now, piece)),
                    None => stream.finish(Finish::Close),
                }
            }
            if pieces.is_none() {
                link.attached.retain(|id| !streams.contains(id.0));
            }
        }
    }

    /// Open streams end, to resume by cursor. The others try a new link.
    pub(super) fn drop_link(&mut self, index: usize, finish: &Finish) {
        let link = self.links.remove(index);
        self.actions.push(Action::Abort(link.id));
        for stream in self.streams.iter_mut().filter(|stream| link.carries(stream)) {
            if stream.is_open() {
                stream.finish(finish.clone());
            } else {
                stream.link_failures += 1;
                stream.interrupt(self.now);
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
            PostResult::Done(refused) => link.attached.retain(|id| refused.iter().all(|one| one.stream != id.0)),
            _ => {
                link.attached.extend(post.detach);
                link.next_post_at += POST_BACKOFF;
            }
        }
        for stream in
            self.streams.iter_mut().filter(|stream| stream.route == Route::Link(link.id, Attachment::Posted(id)))
        {
            stream.route = Route::Link(link.id, Attachment::Attached { at: self.now });
            match result {
                PostResult::Done(refused) => {
                    if let Some(refused) = refused.iter().find(|refused| refused.stream == stream.id.0) {
                        if refused.status != 200 {
                            stream.mark.iter().for_each(|mark| self.marks.refused.put(mark.clone()));
                        }
                        stream.finish(link.answer(refused));
                    }
                }
                // Its greeting has come, so only the answer was lost.
                _ if stream.is_open() => {}
                // A temporary error. The stream ends as the bridge itself would end it, and its reader tries again.
                PostResult::Failed | PostResult::Status(408 | 429 | 502..=504) => {
                    stream.open(&link.head);
                    stream.finish(Finish::Error);
                }
                // Something on the way forbids the POST, but may allow the GET.
                PostResult::Status(_) => {
                    stream.link_failures = MAX_LINK_FAILURES;
                    stream.interrupt(self.now);
                }
            }
        }
    }

    /// Closes the links that are unused or dead, and POSTs the others' changes.
    pub(super) fn tend_links(&mut self) {
        for index in (0..self.links.len()).rev() {
            let link = &self.links[index];
            let is_silent = self.now >= link.heard_at + SILENCE;
            let is_owed = |stream: &Stream| match stream.route {
                Route::Link(_, Attachment::Attached { at }) => !stream.is_open() && self.now >= at + SILENCE,
                _ => link.secret.is_none(),
            };
            let mut streams = self.streams.iter().filter(|stream| link.carries(stream)).peekable();
            let is_dead = link.longest_silence.is_some_and(|longest| self.now >= link.heard_at + longest);
            if is_dead {
                self.link_died_at = Some(self.now);
            }
            if streams.peek().is_none() || is_dead || (is_silent && streams.any(is_owed)) {
                self.drop_link(index, &Finish::Error);
            } else if link.posts.len() < MAX_POSTS && self.now >= link.next_post_at {
                self.post_changes(index);
            }
        }
    }

    /// What killed a link has probably killed the browser's idle connections too, and a probe may be sent on one.
    pub(super) fn repeat_unanswered_probes(&mut self) {
        if self.link_died_at.is_none_or(|died_at| self.now >= died_at + DOUBT) {
            return;
        }
        for index in (0..self.upstreams.len()).rev() {
            let Upstream { role, head, tape, .. } = &self.upstreams[index];
            if *role == Role::Probe && head.is_none() && self.now >= tape.sent_at + DOUBTED_PROBE_WAIT {
                self.interrupt_readers(index);
            }
        }
    }

    fn post_changes(&mut self, index: usize) {
        let link = &self.links[index];
        let Some(secret) = link.secret.clone() else { return };
        let is_read = |id| self.stream_index(id).is_some_and(|at| link.carries(&self.streams[at]));
        let readers = self.streams.iter().filter(|stream| link.carries(stream) && is_attached(stream)).count();
        let has_leavers = readers < link.attached.len();
        let detach: Vec<_> = link.attached.iter().copied().filter(|id| has_leavers && !is_read(*id)).collect();
        let queued = Route::Link(link.id, Attachment::Queued);
        let first_queued = self.streams.iter().find(|stream| stream.route == queued);
        let sender = first_queued.or_else(|| self.streams.iter().find(|one| !detach.is_empty() && link.carries(one)));
        let Some((request, group)) = sender.map(|stream| (stream.request.clone(), stream.group.clone())) else {
            return;
        };

        let id = PostId(self.next_id());
        let link = &mut self.links[index];
        // One POST can speak only for requests with the same credentials.
        let is_alike = |stream: &Stream| {
            stream.group.key.headers == group.key.headers && stream.request.referrer == request.referrer
        };
        let mut attach = Vec::new();
        let mut bytes = 0;
        for stream in self.streams.iter_mut().filter(|stream| stream.route == queued && is_alike(stream)) {
            if attach.len() == MAX_ATTACHES || bytes > MAX_POST_BYTES {
                break;
            }
            let cursor = Some(&stream.resume.cursor).filter(|cursor| !cursor.is_empty());
            let last_event_id = cursor.map(|cursor| String::from_utf8_lossy(cursor).into_owned());
            attach.push(Attach { stream: stream.id.0, query: stream.request.query().into(), last_event_id });
            bytes += stream.request.query().len() + stream.resume.cursor.len();
            stream.route = Route::Link(link.id, Attachment::Posted(id));
        }
        let changes = Changes { secret, attach, detach: detach.iter().map(|id| id.0).collect() };
        link.attached.retain(|id| !detach.contains(id));
        link.posts.push(Post { id, attach: changes.attach.iter().map(|one| StreamId(one.stream)).collect(), detach });
        link.next_post_at = self.now + POST_OVERLAP;
        let url = format!("{}/link", link.bridge.app_url);
        self.actions.push(Action::Post { post: id, url, request, changes });
    }
}

fn is_attached(stream: &Stream) -> bool {
    matches!(stream.route, Route::Link(_, Attachment::Attached { .. }))
}
