//! The gateway's end of a bridge's link: one connection that carries all the streams of one app.

use std::rc::Rc;

use tabwire_protocol::link::{
    Attach, Changes, Decoder, Frame, HEADER, HEARTBEAT_HEADER, MAX_ATTACHES, Refused, VERSION,
};

use crate::engine::context::Context;
use crate::engine::io::{Action, Finish, Head, PostId, PostResult, StreamId, UpstreamId};
use crate::engine::piece::Cutter;
use crate::engine::reply::{Attachment, Reply, Route, readers};
use crate::engine::source::{Connection, Protocol};
use crate::engine::timers::{Clock, Millis, Timer};
use crate::request::{BridgeKey, Request};

/// After this many links have failed a stream, it gets a plain stream.
pub const MAX_LINK_FAILURES: u8 = 2;

/// With two, one slow attach delays no other.
const MAX_POSTS: usize = 2;

/// Well below a bridge's or a proxy's limit on a body.
const MAX_POST_BYTES: usize = 256 << 10;

pub struct Link {
    pub id: UpstreamId,
    pub bridge: BridgeKey,
    protocol: Protocol,
    opened_at: Millis,
    heartbeat_seconds: Option<u32>,
    /// The head of each of its streams.
    head: Rc<Head>,
    decoder: Decoder,
    secret: Option<String>,
    heard_at: Millis,
    posts: Vec<Post>,
    /// What the next POST waits for, and since when.
    pause: Option<(Timer, Millis)>,
    /// Streams that the bridge may be serving, which must be detached once no reply reads them.
    attached: Vec<StreamId>,
}

struct Post {
    id: PostId,
    attach: Vec<StreamId>,
    detach: Vec<StreamId>,
}

pub fn is_link(head: &Head) -> bool {
    head.header(HEADER).is_some_and(|version| version.parse() == Ok(VERSION))
}

impl Link {
    /// The probe's stream is attached like any other.
    pub fn new(
        now: Millis,
        replies: &mut [Reply],
        id: UpstreamId,
        bridge: BridgeKey,
        protocol: Protocol,
        mut head: Head,
    ) -> Self {
        readers(replies, id).for_each(|reply| reply.route = Route::Link(id, Attachment::Queued));
        let heartbeat_seconds = head.header(HEARTBEAT_HEADER).and_then(|seconds| seconds.parse().ok());
        head.headers.retain(|(name, _)| name != HEADER && name != HEARTBEAT_HEADER);
        Self {
            id,
            bridge,
            protocol,
            opened_at: now,
            heartbeat_seconds,
            head: Rc::new(head),
            decoder: Decoder::default(),
            secret: None,
            heard_at: now,
            posts: Vec::new(),
            pause: None,
            attached: Vec::new(),
        }
    }

    pub fn connection(&self) -> Connection<'_> {
        let origin = Request::origin_of(&self.bridge.app_url);
        Connection { id: self.id, origin, protocol: self.protocol, since: self.opened_at }
    }

    pub fn on_chunk(&mut self, now: Millis, replies: &mut [Reply], chunk: &[u8]) {
        self.heard_at = now;
        let Ok(frames) = self.decoder.push(chunk) else { return self.break_off(now, replies, &Finish::Error) };
        for frame in frames {
            match frame {
                Frame::To { streams, block } => {
                    let mut cutter = Cutter::default();
                    let mut rest = &block[..];
                    while let Some((piece, _)) = cutter.cut(&mut rest) {
                        for reply in readers(replies, self.id).filter(|reply| streams.contains(reply.id.0)) {
                            reply.open(&self.head);
                            reply.body.read(now, &piece);
                        }
                    }
                }
                Frame::End(streams) => {
                    for reply in readers(replies, self.id).filter(|reply| streams.contains(reply.id.0)) {
                        reply.open(&self.head);
                        reply.finish(Finish::Close);
                    }
                    self.attached.retain(|id| !streams.contains(id.0));
                }
                Frame::Hello { version, secret } => self.secret = (version == VERSION).then_some(secret),
                Frame::Heartbeat => {}
            }
        }
    }

    /// Open streams end, to resume by cursor. The others try a new link.
    pub fn break_off(&self, now: Millis, replies: &mut [Reply], finish: &Finish) {
        for reply in readers(replies, self.id) {
            if reply.has_head() {
                reply.finish(finish.clone());
            } else {
                reply.link_failures += 1;
                reply.interrupt(now);
            }
        }
    }

    pub fn is_dead(&self, clock: &Clock) -> bool {
        self.heartbeat_seconds.is_some_and(|seconds| clock.has_run(Timer::Heartbeats(seconds), self.heard_at))
    }

    /// Returns whether the link goes on. It does not if it is unread or dead, or has long owed a greeting.
    pub fn check(&self, cx: &mut Context, replies: &mut [Reply]) -> bool {
        let is_overdue = |since: Millis| cx.clock.has_run(Timer::Greeting, since.max(self.heard_at));
        let is_owed = |reply: &mut Reply| match reply.route {
            Route::Link(_, Attachment::Attached { at }) => !reply.has_head() && is_overdue(at),
            _ => self.secret.is_none() && is_overdue(self.opened_at),
        };
        if self.is_dead(&cx.clock) || readers(replies, self.id).any(is_owed) {
            self.break_off(cx.clock.now, replies, &Finish::Error);
        }
        let is_read = replies.iter().any(|reply| reply.reads(self.id));
        if !is_read {
            cx.act(Action::Abort(self.id));
        }
        is_read
    }

    pub fn on_posted(&mut self, now: Millis, replies: &mut [Reply], id: PostId, result: &PostResult) {
        let Some(index) = self.posts.iter().position(|post| post.id == id) else { return };
        let post = self.posts.remove(index);
        self.attached.extend(post.attach);
        self.pause = None;
        match result {
            PostResult::Status(404) => return self.break_off(now, replies, &Finish::Error),
            PostResult::Done(refused) => self.attached.retain(|id| refused.iter().all(|one| one.stream != id.0)),
            _ => {
                self.attached.extend(post.detach);
                self.pause = Some((Timer::PostBackoff, now));
            }
        }
        for reply in replies.iter_mut().filter(|reply| reply.route == Route::Link(self.id, Attachment::Posted(id))) {
            reply.route = Route::Link(self.id, Attachment::Attached { at: now });
            match result {
                PostResult::Done(refused) => {
                    if let Some(refused) = refused.iter().find(|refused| refused.stream == reply.id.0) {
                        reply.finish(self.answer(refused));
                    }
                }
                // Its greeting has come, so only the answer was lost.
                _ if reply.has_head() => {}
                // A temporary error. The stream ends as the bridge itself would end it, and its reader tries again.
                PostResult::Failed | PostResult::Status(408 | 429 | 502..=504) => {
                    reply.open(&self.head);
                    reply.finish(Finish::Error);
                }
                // Something on the way forbids the POST, but may allow the GET.
                PostResult::Status(_) => {
                    reply.link_failures = MAX_LINK_FAILURES;
                    reply.interrupt(now);
                }
            }
        }
    }

    fn answer(&self, refused: &Refused) -> Finish {
        let mut headers = self.head.headers.clone();
        headers.retain(|(name, _)| name != "content-type" && name != "transfer-encoding");
        headers.push(("content-type".into(), refused.content_type.clone()));
        Finish::Answer { status: refused.status, headers, body: refused.body.clone() }
    }

    pub fn post_changes(&mut self, cx: &mut Context, replies: &mut [Reply]) {
        let is_paused = self.pause.is_some_and(|(timer, since)| !cx.clock.has_run(timer, since));
        let Some(secret) = self.secret.as_ref().filter(|_| !is_paused && self.posts.len() < MAX_POSTS) else { return };
        let detach = self.leavers(replies);
        let queued = Route::Link(self.id, Attachment::Queued);
        let first_queued = replies.iter().find(|reply| reply.route == queued);
        let sender = first_queued.or_else(|| replies.iter().find(|reply| !detach.is_empty() && reply.reads(self.id)));
        let Some(sender) = sender else { return };
        let request = sender.ask.request.clone();
        let key = sender.key.clone();

        let id = PostId(cx.next_id());
        // One POST can speak only for requests with the same credentials.
        let is_alike =
            |reply: &Reply| reply.key.headers == key.headers && reply.ask.request.referrer == request.referrer;
        let mut attach = Vec::new();
        let mut bytes = 0;
        for reply in replies.iter_mut().filter(|reply| reply.route == queued && is_alike(reply)) {
            if attach.len() == MAX_ATTACHES || bytes > MAX_POST_BYTES {
                break;
            }
            let query = reply.ask.request.query();
            let cursor = &reply.body.resume.cursor;
            let last_event_id = (!cursor.is_empty()).then(|| String::from_utf8_lossy(cursor).into_owned());
            bytes += query.len() + cursor.len();
            attach.push(Attach { stream: reply.id.0, query: query.into(), last_event_id });
            reply.route = Route::Link(self.id, Attachment::Posted(id));
        }
        let changes = Changes { secret: secret.clone(), attach, detach: detach.iter().map(|id| id.0).collect() };
        self.attached.retain(|id| !detach.contains(id));
        self.posts.push(Post { id, attach: changes.attach.iter().map(|one| StreamId(one.stream)).collect(), detach });
        self.pause = Some((Timer::PostOverlap, cx.clock.start(Timer::PostOverlap)));
        cx.act(Action::Post { post: id, url: format!("{}/link", self.bridge.app_url), request, changes });
    }

    /// The attached streams that no reply reads any more.
    fn leavers(&self, replies: &[Reply]) -> Vec<StreamId> {
        let is_attached =
            |reply: &&Reply| matches!(reply.route, Route::Link(id, Attachment::Attached { .. }) if id == self.id);
        if replies.iter().filter(is_attached).count() >= self.attached.len() {
            return Vec::new();
        }
        let is_read =
            |id| replies.binary_search_by_key(&id, |reply| reply.id).is_ok_and(|at| replies[at].reads(self.id));
        self.attached.iter().copied().filter(|id| !is_read(*id)).collect()
    }
}
