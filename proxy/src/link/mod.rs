//! Carries the answers that would hold a browser's connections. `docs/proxy-link.md` specifies what is said.
//!
//! A page marks a request (`mark`). If the answer is late or goes on (`shape`), the page gets a ticket in its place
//! (`notice`, `tickets`). The browser claims that at one path (`endpoint`) for its link (`session`), whose `sender`
//! keeps every frame until it is acknowledged.

mod budget;
mod cors;
mod endpoint;
mod frame;
mod limits;
mod mark;
mod metrics;
mod notice;
mod reason;
mod routes;
mod sender;
mod session;
mod shape;
mod tickets;
mod token;
mod visitor;
mod window;

use std::{
    collections::HashMap,
    convert::Infallible,
    future::ready,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Method, Uri,
        header::{ACCESS_CONTROL_ALLOW_ORIGIN, IF_MODIFIED_SINCE, IF_NONE_MATCH},
    },
    response::Response,
};
use futures::{FutureExt, StreamExt};
pub use limits::Limits;
pub use mark::Browser;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use routes::RouteStatus;
use serde::Serialize;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use self::{
    budget::{Budget, Resource},
    endpoint::{Change, Former},
    frame::StreamId,
    mark::Mark,
    metrics::Metrics,
    notice::Notice,
    reason::Reason,
    session::Link,
    tickets::Tickets,
    token::Token,
};
use crate::{headers, upload::hold_until_sent, upstream};

pub const PATH: &str = "/_tabwire/link";

/// How long a marked request may keep one of the browser's six connections while the app sends no head.
const HEAD_PATIENCE: Duration = Duration::from_millis(500);

/// A request with no mark is listed as holding its connection if its head takes this long.
const HOLDING_TIME: Duration = Duration::from_secs(5);

/// All the links of this node.
pub struct Links {
    budget: Arc<Budget>,
    tickets: Arc<Tickets>,
    by_id: Arc<Mutex<HashMap<Token, Arc<Link>>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    /// Those that are connected now.
    pub links: usize,
    pub streams: usize,
    pub routes: Vec<RouteStatus>,
}

/// A request with no mark, whose answer is yet to show whether it holds a connection.
pub struct Unmarked {
    method: Method,
    uri: Uri,
    sent_at: Instant,
    is_cross_origin: bool,
}

/// Whether a request is for [`Links::carry`]: it is marked, or is the preflight of one that is.
pub fn concerns(request: &HeaderMap) -> bool {
    request.contains_key(mark::LINK) || cors::is_preflight(request)
}

impl Unmarked {
    pub fn of(request: &Request) -> Self {
        let is_cross_origin = cors::is_cross_origin(request.headers());
        Self { method: request.method().clone(), uri: request.uri().clone(), sent_at: Instant::now(), is_cross_origin }
    }
}

impl Links {
    pub fn new(limits: Limits, registry: &mut Registry) -> Self {
        let budget = Budget::new(limits, Metrics::register(registry));
        let tickets = Tickets::new(budget.clone());
        registry.register_collector(Box::new(tickets.routes.clone()));
        Self { tickets, budget, by_id: Arc::default() }
    }

    pub fn set_limits(&self, limits: Limits) {
        self.budget.limits.store(Arc::new(limits));
    }

    pub fn status(&self) -> Status {
        let routes = self.tickets.routes.status();
        let links = self.by_id.lock().values().filter(|link| link.is_connected()).count();
        Status { links, streams: self.budget.count(Resource::Stream), routes }
    }

    /// Answers a request for [`PATH`]. One that is meant for another process is first offered to `pass_on`.
    pub async fn serve<F>(&self, request: Request, client: IpAddr, pass_on: impl FnOnce(Request) -> F) -> Response
    where
        F: Future<Output = Option<Response>>,
    {
        endpoint::serve(self, request, client, pass_on).await
    }

    /// Has `send` answer a request as if it had no mark, and gives that answer or a ticket for it.
    pub async fn carry<F, E>(
        &self,
        mut request: Request,
        client: IpAddr,
        send: impl FnOnce(Request) -> F,
    ) -> Result<Response, E>
    where
        F: Future<Output = Result<Response, E>> + Send + 'static,
        E: 'static,
    {
        if request.method() == Method::OPTIONS && cors::is_preflight(request.headers()) {
            if !cors::unmark_preflight(request.headers_mut()) {
                return Ok(cors::answer_preflight(request.headers()));
            }
            let mut answer = send(request).await?;
            cors::allow_mark(answer.headers_mut());
            return Ok(answer);
        }
        let Some(mark) = Mark::take(&mut request, client).map(Arc::new) else { return send(request).await };
        if request.headers().contains_key(notice::TICKET) {
            return Ok(self.answer_repeat(request, &mark).await);
        }
        request.extensions_mut().insert(mark.browser);
        let must_wait = awaits_the_browser(request.headers());
        let (uploading, mut uploaded) = oneshot::channel::<Infallible>();
        let mut answer = send(request.map(|body| hold_until_sent(body, uploading))).boxed();

        // A ticket ends the exchange, and so must not come before the request's own body has.
        let patience = async {
            (&mut uploaded).await.ok();
            sleep(HEAD_PATIENCE).await;
        };
        let prompt = tokio::select! {
            answer = &mut answer => Some(answer?),
            () = patience, if !must_wait => None,
        };
        if let Some(answer) = prompt {
            // An app may begin its stream before it has read a body that is still on its way.
            let is_uploaded = shape::may_go_on(&answer)
                && (uploaded.is_terminated() || timeout(HEAD_PATIENCE, uploaded).await.is_ok());
            return Ok(self.tickets.settle(mark, answer, is_uploaded).await);
        }
        match self.tickets.reserve(&mark) {
            Ok(permits) => Ok(self.tickets.defer(mark, permits, answer.map(Result::ok).boxed())),
            Err(reason) => {
                let open = self.tickets.count_left(&mark.route, reason);
                let answer = self.tickets.settle(mark, answer.await?, false).await;
                Ok(answer.map(|body| hold_until_sent(body, open)))
            }
        }
    }

    /// Lists an answer that holds a connection though its request had no mark. A page on another origin that may read
    /// the answer learns from it that it can mark its requests here.
    pub fn observe(&self, request: &Unmarked, mut answer: Response) -> Response {
        if request.is_cross_origin && answer.headers().contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
            answer.headers_mut().insert(endpoint::ANSWER, HeaderValue::from_static("ok"));
            cors::expose(answer.headers_mut(), "Tabwire-Answer");
        }
        let is_late = || request.method == Method::GET && request.sent_at.elapsed() >= HOLDING_TIME;
        if !(shape::has_stream_type(answer.headers()) && shape::may_go_on(&answer) || is_late()) {
            return answer;
        }
        self.tickets.leave(&routes::name(&request.method, request.uri.path()), answer, Reason::Unmarked)
    }

    pub fn start_drain(&self, time: Duration) {
        self.tickets.drain.get_or_init(|| time);
        self.budget.stopping.cancel();
        self.by_id.lock().values().for_each(|link| link.drain());
        self.tickets.tasks.close();
    }

    pub async fn drained(&self) {
        self.tickets.tasks.wait().await;
    }

    /// A page whose service worker has spoilt a ticket repeats its request, and names the ticket. The worker gets the
    /// first request's answer, whole, and the app is not asked twice.
    async fn answer_repeat(&self, request: Request, mark: &Mark) -> Response {
        let ticket = Token::try_from(headers::text(request.headers(), notice::TICKET).to_owned());
        // A browser may read no answer until it has sent its body.
        request.into_body().into_data_stream().all(|chunk| ready(chunk.is_ok())).await;
        let is_repeat = |first: &Mark| first.reader == mark.reader && first.path == mark.path;
        let answer = match ticket {
            Ok(ticket) => self.tickets.collect(ticket, true, &mark.visitor, is_repeat).await.ok(),
            Err(_) => None,
        };
        answer.unwrap_or_else(|| Notice::Failed { refused: false }.into_response(HeaderMap::new(), &mark.reader))
    }

    fn find(&self, id: Token) -> Result<Arc<Link>, Reason> {
        self.by_id.lock().get(&id).cloned().ok_or(Reason::UnknownLink)
    }

    /// Gives the link that has this id, if there is one: a browser may repeat a request by itself.
    fn open(&self, id: Token, client: IpAddr) -> Result<Arc<Link>, Reason> {
        let mut by_id = self.by_id.lock();
        if let Some(link) = by_id.get(&id) {
            return Ok(link.clone());
        }
        let permit = self.budget.take(Resource::Link, client)?;
        let link = Link::new(self.budget.clone());
        by_id.insert(id, link.clone());
        let all = self.by_id.clone();
        let living = link.clone();
        self.tickets.tasks.spawn(async move {
            living.live().await;
            all.lock().remove(&id);
            drop(permit);
        });
        Ok(link)
    }

    fn apply(&self, link: &Arc<Link>, changes: Vec<Change>) -> Result<(), Reason> {
        for change in changes {
            match change {
                Change::Claim(stream, ticket) => self.claim(link, stream, ticket, None)?,
                Change::Move(stream, ticket, former) => self.claim(link, stream, ticket, Some(former))?,
                Change::Allow(stream, total) => link.allow(stream, total),
                Change::Close(stream) => link.close_stream(stream),
            }
        }
        Ok(())
    }

    fn claim(&self, link: &Arc<Link>, stream: StreamId, ticket: Token, former: Option<Former>) -> Result<(), Reason> {
        let adopt = |former: Former| link.adopt(stream, &*self.find(former.link)?, former.stream, former.received);
        if !link.note_claim(stream) || former.is_some_and(|former| adopt(former).is_ok()) {
            return Ok(());
        }
        // A hub that died may never have made its claim.
        self.tickets.claim(ticket, link, stream).or_else(|reason| {
            self.budget.metrics.count_refusal(reason);
            link.decline(stream)
        })
    }
}

/// Whether the answer may be meant for the browser and not for the page: a 304 for its cache, or the next step of a
/// sign-in.
fn awaits_the_browser(request: &HeaderMap) -> bool {
    request.contains_key(IF_NONE_MATCH) || request.contains_key(IF_MODIFIED_SINCE) || upstream::is_handshake(request)
}
