//! The answers that wait under a ticket, and the task that sees each of them to its end.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    body::Body,
    http::{
        HeaderMap,
        header::{LOCATION, SET_COOKIE},
    },
    response::Response,
};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use percent_encoding::{CONTROLS, percent_encode};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    budget::{Budget, Permit, Resource},
    frame::{Kind, StreamId},
    mark::Mark,
    notice::{self, Notice, Opening},
    reason::Reason,
    routes::{Open, Routes},
    session::{Lane, Link},
    shape,
    token::Token,
    visitor::Visitor,
};
use crate::upload::hold_until_sent;

/// The app's answer, when it comes. There is none if the app cannot be reached.
pub type Awaited = BoxFuture<'static, Option<Response>>;

pub struct Tickets {
    /// Tells this process from every other, a successor included.
    pub node: Token,
    pub routes: Arc<Routes>,
    pub tasks: TaskTracker,
    /// How long the node drains, once it has begun to.
    pub drain: OnceLock<Duration>,
    budget: Arc<Budget>,
    by_id: Mutex<HashMap<Token, Entry>>,
}

/// It stays after the claim, so that a page which closes can still end its stream.
struct Entry {
    mark: Arc<Mark>,
    cancel: CancellationToken,
    claim: Option<oneshot::Sender<Claimant>>,
}

enum Claimant {
    Link(Lane),
    /// A request that is to get the answer as its response.
    Collector(oneshot::Sender<Response>),
}

/// The room that a new ticket needs.
pub struct Permits {
    stream: Permit,
    /// Held until the ticket is claimed.
    unclaimed: Permit,
}

/// One ticket, as its task sees it.
struct Ticket {
    tickets: Arc<Tickets>,
    id: Token,
    mark: Arc<Mark>,
    /// Whether the app's headers went to the page along with the ticket.
    has_passed_headers: bool,
    _stream: Permit,
}

impl Tickets {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            node: Token::random(),
            routes: Arc::default(),
            tasks: TaskTracker::new(),
            drain: OnceLock::new(),
            budget,
            by_id: Mutex::default(),
        })
    }

    pub fn reserve(&self, mark: &Mark) -> Result<Permits, Reason> {
        let stream = self.budget.take(Resource::Stream, mark.browser.address)?;
        let unclaimed = self.budget.take(Resource::Ticket, mark.browser.address)?;
        Ok(Permits { stream, unclaimed })
    }

    /// Gives the page a ticket for an answer whose head has not come yet.
    pub fn defer(self: &Arc<Self>, mark: Arc<Mark>, permits: Permits, answer: Awaited) -> Response {
        let id = self.issue(mark.clone(), permits, answer, false);
        self.notice(id, &mark, HeaderMap::new(), None)
    }

    /// Gives the page the app's answer, or a ticket for it if its body goes on and `may_carry`.
    pub async fn settle(self: &Arc<Self>, mark: Arc<Mark>, answer: Response, may_carry: bool) -> Response {
        if !mark.reader.may_read(answer.headers()) {
            return Notice::Failed { refused: true }.into_response(cookies_of(answer.headers()), &mark.reader);
        }
        if shape::is_redirect(&answer) && !shape::stays_on_origin(answer.headers()) {
            return redirect(answer, &mark);
        }
        if !may_carry || !shape::may_go_on(&answer) {
            return answer;
        }
        let (answer, first_bytes) = shape::goes_on(answer).await;
        let Some(bytes) = first_bytes else { return answer };
        let permits = if shape::can_inflate(answer.headers()) { self.reserve(&mark) } else { Err(Reason::Coding) };
        match permits {
            Ok(permits) => {
                let passed = answer.headers().clone();
                let nonce = mark.opening_nonce.filter(|_| shape::is_plain_event_stream(&answer));
                let id = self.issue(mark.clone(), permits, async { Some(answer) }.boxed(), true);
                self.notice(id, &mark, passed, nonce.map(|nonce| Opening { nonce, bytes }))
            }
            Err(reason) => self.leave(&mark.route, answer, reason),
        }
    }

    /// Counts an answer that keeps a connection of its own, for as long as it does.
    pub fn leave(&self, route: &Arc<str>, answer: Response, reason: Reason) -> Response {
        let open = self.count_left(route, reason);
        answer.map(|body| hold_until_sent(body, open))
    }

    pub fn count_left(&self, route: &Arc<str>, reason: Reason) -> Open {
        self.budget.metrics.count_refusal(reason);
        self.routes.count(route, Some(reason))
    }

    /// Puts a ticket's answer on a link.
    pub fn claim(&self, id: Token, link: &Arc<Link>, stream: StreamId) -> Result<(), Reason> {
        let mut by_id = self.by_id.lock();
        let entry = by_id.get_mut(&id).filter(|entry| entry.claim.is_some()).ok_or(Reason::UnknownTicket)?;
        let lane = link.open_lane(stream, &entry.mark, &entry.cancel)?;
        if let Some(claim) = entry.claim.take() {
            claim.send(Claimant::Link(lane)).ok();
        }
        Ok(())
    }

    /// Gives what the ticket's request would have got, to a request that `may_collect` it. With `is_whole`, that is
    /// never another ticket.
    pub async fn collect(
        self: &Arc<Self>,
        id: Token,
        is_whole: bool,
        visitor: &Visitor,
        may_collect: impl FnOnce(&Mark) -> bool,
    ) -> Result<Response, Reason> {
        let (collector, collected) = oneshot::channel();
        let mark = {
            let mut by_id = self.by_id.lock();
            let entry = by_id.get_mut(&id).filter(|entry| may_collect(&entry.mark)).ok_or(Reason::UnknownTicket)?;
            entry.claim.take().ok_or(Reason::UnknownTicket)?.send(Claimant::Collector(collector)).ok();
            entry.mark.clone()
        };
        let Ok(mut answer) = collected.await else {
            return Ok(Notice::Failed { refused: false }.into_response(HeaderMap::new(), &mark.reader));
        };
        // Any site can get a late head's ticket, so a refusal holds nothing of the answer, not even its cookies.
        if !mark.reader.may_read(answer.headers()) {
            return Ok(Notice::Failed { refused: true }.into_response(HeaderMap::new(), &mark.reader));
        }
        if !mark.reader.takes_cookies() || !mark.visitor.is_continued_by(visitor) {
            answer.headers_mut().remove(SET_COOKIE);
        }
        notice::readdress(answer.headers_mut(), &mark.path);
        // The browser would follow a redirect, or sign in, with the request that collects. The page asks again instead.
        if shape::is_challenge(&answer) {
            let notice = Notice::Redirect { redirect: 401, get: mark.is_repeatable };
            return Ok(notice.into_response(cookies_of(answer.headers()), &mark.reader));
        }
        if shape::is_redirect(&answer) {
            return Ok(redirect(answer, &mark));
        }
        if is_whole {
            return Ok(self.leave(&mark.route, answer, Reason::Collected));
        }
        Ok(self.settle(mark, answer, true).await)
    }

    /// Closes the request to the app, whether or not the ticket has been claimed.
    pub fn cancel(&self, id: Token) {
        if let Some(entry) = self.by_id.lock().get(&id) {
            entry.cancel.cancel();
        }
    }

    fn issue(self: &Arc<Self>, mark: Arc<Mark>, permits: Permits, answer: Awaited, has_passed_headers: bool) -> Token {
        let id = Token::random();
        let cancel = CancellationToken::new();
        let (claim, claimed) = oneshot::channel();
        self.by_id.lock().insert(id, Entry { mark: mark.clone(), cancel: cancel.clone(), claim: Some(claim) });
        let ticket = Ticket { tickets: self.clone(), id, mark, has_passed_headers, _stream: permits.stream };
        self.tasks.spawn(cancel.run_until_cancelled_owned(ticket.run(permits.unclaimed, claimed, answer)));
        id
    }

    fn notice(&self, id: Token, mark: &Mark, passed: HeaderMap, opening: Option<Opening>) -> Response {
        let seconds = self.budget.limits.load().grace(mark.is_repeatable).as_secs();
        Notice::Ticket { id, node: self.node, seconds, opening }.into_response(passed, &mark.reader)
    }

    /// Resolves when a stopping node ends a stream. Each has its own moment, so that the pages do not all reconnect
    /// at once. One that is likely to be endless goes early; any other gets nearly all the time to finish.
    async fn turn_to_stop(&self, is_endless: bool) {
        self.budget.stopping.cancelled().await;
        let part = if is_endless { 0.3..0.6 } else { 0.9..0.98 };
        sleep(self.drain.get().copied().unwrap_or_default().mul_f64(rand::random_range(part))).await;
    }
}

impl Ticket {
    /// Each step is boxed, so that an idle stream holds only what copying needs.
    async fn run(self, unclaimed: Permit, claimed: oneshot::Receiver<Claimant>, answer: Awaited) -> Option<()> {
        let (lane, answer) = Box::pin(self.wait_for_claim(unclaimed, claimed, answer)).await?;
        let _open = self.tickets.routes.count(&self.mark.route, None);
        let (body, is_endless) = Box::pin(self.send_head(&lane, answer)).await?;
        let mut chunks = body.into_data_stream();
        let copy = async {
            while let Some(chunk) = chunks.next().await {
                lane.send_data(&chunk.ok()?).await;
            }
            lane.end(Kind::Complete);
            Some(())
        };
        tokio::select! {
            outcome = copy => outcome,
            () = self.tickets.turn_to_stop(is_endless) => None,
        }
    }

    /// Gives the answer back if a link claims it. If a request collects it, nothing is left to do.
    async fn wait_for_claim(
        &self,
        unclaimed: Permit,
        claimed: oneshot::Receiver<Claimant>,
        answer: Awaited,
    ) -> Option<(Lane, Awaited)> {
        let patience = self.tickets.budget.limits.load().grace(self.mark.is_repeatable);
        let claimant = tokio::select! {
            claimant = timeout(patience, claimed) => claimant.ok()?.ok()?,
            () = self.tickets.turn_to_stop(true) => return None,
        };
        drop(unclaimed);
        let mut collector = match claimant {
            Claimant::Link(lane) => return Some((lane, answer)),
            Claimant::Collector(collector) => collector,
        };
        let answer = tokio::select! {
            answer = answer => answer?,
            () = collector.closed() => return None,
        };
        collector.send(answer).ok();
        None
    }

    /// Gives the body that is to follow, and whether it is likely to be endless.
    async fn send_head(&self, lane: &Lane, answer: Awaited) -> Option<(Body, bool)> {
        let answer = tokio::select! {
            answer = answer => answer?,
            () = self.tickets.turn_to_stop(false) => return None,
        };
        let is_readable = self.mark.reader.may_read(answer.headers());
        if !self.has_passed_headers && (!is_readable || shape::needs_response(&answer)) {
            self.hand_over(lane, answer).await;
            return None;
        }
        let (head, body) = answer.into_parts();
        lane.send_head(&notice::head(&head, &self.mark.reader, self.has_passed_headers)).await;
        Some((body, self.mark.is_repeatable && shape::is_event_stream(&head.headers)))
    }

    /// Has the page collect an answer that cannot go on the link. For that, its ticket is good once more.
    async fn hand_over(&self, lane: &Lane, answer: Response) -> Option<()> {
        let (claim, claimed) = oneshot::channel();
        self.tickets.by_id.lock().get_mut(&self.id)?.claim = Some(claim);
        lane.end(Kind::Ready);
        let patience = self.tickets.budget.limits.load().grace(self.mark.is_repeatable);
        let Claimant::Collector(collector) = timeout(patience, claimed).await.ok()?.ok()? else { return None };
        collector.send(answer).ok()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.tickets.by_id.lock().remove(&self.id);
    }
}

fn redirect(answer: Response, mark: &Mark) -> Response {
    let (mut head, _) = answer.into_parts();
    // A script would take each byte of UTF-8 for a letter.
    if let Some(location) = head.headers.get_mut(LOCATION) {
        *location = percent_encode(location.as_bytes(), CONTROLS).to_string().try_into().expect("it is ASCII");
    }
    Notice::Redirect { redirect: head.status.as_u16(), get: mark.is_repeatable }
        .into_response(head.headers, &mark.reader)
}

/// A browser keeps the cookies even of an answer that its page may not read.
fn cookies_of(answer: &HeaderMap) -> HeaderMap {
    let cookies = answer.iter().filter(|(name, _)| *name == SET_COOKIE);
    cookies.map(|(name, value)| (name.clone(), value.clone())).collect()
}
