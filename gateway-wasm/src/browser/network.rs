//! The gateway's own requests: upstreams, and POSTs to a link.

use std::rc::Rc;

use js_sys::{Function, JSON, Promise, Uint8Array};
use tabwire_protocol::link::{Changes, OFFER, Outcome};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{AbortController, AbortSignal, Headers, ReadableStreamDefaultReader, RequestInit, Response};

use super::Shell;
use super::js::{self, get};
use crate::config::is_event_stream;
use crate::engine::{Browser, Failure, Finish, Head, Input, PostResult, UpstreamId};
use crate::request::{Cursor, LAST_EVENT_ID, Request};

/// Above the time that a bridge allows an app's auth endpoint.
const POST_TIMEOUT: u32 = 30_000;

/// How long a request that only looks for the cause of a failure may wait for a head.
const TRIAL_TIMEOUT: u32 = 10_000;

/// WebKit hands over megabytes at a time, and WebAssembly's memory never shrinks.
const SLICE_BYTES: u32 = 256 << 10;

pub struct Fetch {
    pub id: UpstreamId,
    pub request: Rc<Request>,
    /// The page's own object, whose headers WebKit lets script copy.
    pub original: Option<web_sys::Request>,
    pub cursor: Cursor,
    pub offer_link: bool,
    pub signal: AbortSignal,
}

/// An upstream that is not to be read until `over` resolves.
pub struct Pause {
    upstream: UpstreamId,
    over: Promise,
    resolve: Function,
}

impl Shell {
    /// Runs one upstream from its request to its end.
    pub(super) async fn read_upstream(self: &Rc<Self>, fetch: Fetch) {
        let id = fetch.id;
        // It is kept to the end, because WebKit cannot abort a request once it has been garbage-collected.
        let request = fetch.to_request();
        match async { send(&request.clone()?).await }.await {
            Ok(response) if is_stream(&response) => {
                let headers = js::from_js(response.headers().into()).unwrap_or_default();
                self.handle(Input::Opened(
                    id,
                    Head { status_text: response.status_text(), headers, is_carried: false },
                ));
                let finish = self.read_body(id, &response).await.map_or(Finish::Error, |()| Finish::Close);
                self.handle(Input::Over(id, finish));
            }
            Ok(response) => self.relay(id, response),
            Err(_) => self.handle(Input::Failed(id, self.diagnose(&fetch).await)),
        }
        self.host.end_fetch(id.0);
    }

    async fn read_body(self: &Rc<Self>, id: UpstreamId, response: &Response) -> Result<(), JsValue> {
        let Some(body) = response.body() else { return Ok(()) };
        let reader = ReadableStreamDefaultReader::new(&body)?;
        while let Ok(chunk) = get(&JsFuture::from(reader.read()).await?, "value").dyn_into::<Uint8Array>() {
            for start in (0..chunk.length()).step_by(SLICE_BYTES as usize) {
                self.handle(Input::Chunk(id, &chunk.subarray(start, start + SLICE_BYTES).to_vec()));
            }
            let pause = self.pauses.borrow().iter().find(|pause| pause.upstream == id).map(|pause| pause.over.clone());
            if let Some(over) = pause {
                JsFuture::from(over).await?;
            }
        }
        Ok(())
    }

    pub(super) fn pause(&self, upstream: UpstreamId) {
        let (over, resolve, _) = js::deferred();
        self.pauses.borrow_mut().push(Pause { upstream, over, resolve });
    }

    pub(super) fn unpause(&self, upstream: UpstreamId) {
        let Some(index) = self.pauses.borrow().iter().position(|pause| pause.upstream == upstream) else { return };
        let pause = self.pauses.borrow_mut().swap_remove(index);
        pause.resolve.call0(&JsValue::UNDEFINED).ok();
    }

    /// Gives each of the upstream's streams a copy of a response that is not an event stream.
    fn relay(self: &Rc<Self>, id: UpstreamId, response: Response) {
        let status = response.status();
        self.relayed.replace(Some(response));
        self.handle(Input::Failed(id, Failure::Answered(status)));
        // The connection closes once the original and all its copies are cancelled.
        if let Some(body) = self.relayed.take().and_then(|response| response.body()) {
            drop(JsFuture::from(body.cancel()));
        }
    }

    /// Script is not told why a request failed. Across origins, plainer requests for the same URL can tell.
    async fn diagnose(&self, Fetch { request, cursor, signal, .. }: &Fetch) -> Failure {
        if request.same_origin || !request.can_redirect() || signal.aborted() {
            return Failure::Unreachable;
        }
        // A browser sends `Last-Event-ID` across origins freely, but a worker needs a preflight.
        if !cursor.is_empty() && is_answered(request).await {
            return Failure::CursorForbidden;
        }
        let without_cors = Request { mode: "no-cors".into(), ..Request::clone(request) };
        if self.browser == Browser::Chromium && request.like_event_source && is_answered(&without_cors).await {
            return Failure::Forbidden;
        }
        Failure::Unreachable
    }
}

impl Fetch {
    fn to_request(&self) -> Result<web_sys::Request, JsValue> {
        let headers = self.headers()?;
        if self.offer_link {
            headers.append("accept", OFFER)?;
        }
        let init = init(&self.request, &headers, &self.signal);
        web_sys::Request::new_with_str_and_init(&self.request.url, &init)
    }

    fn headers(&self) -> Result<Headers, JsValue> {
        // In WebKit, script can copy a `Last-Event-ID` that is not ASCII, but cannot set one.
        let shown = self.original.as_ref().map(web_sys::Request::headers).filter(|_| !self.cursor.is_ascii());
        if let Some(shown) = shown.filter(|shown| shown.has(LAST_EVENT_ID).unwrap_or_default()) {
            let headers = Headers::new_with_headers(&shown)?;
            for (name, _) in js::from_js::<crate::request::Headers>(shown.into())? {
                if name != LAST_EVENT_ID && self.request.headers.iter().all(|(kept, _)| *kept != name) {
                    headers.delete(&name)?;
                }
            }
            return Ok(headers);
        }
        let headers = headers_of(&self.request)?;
        if !self.cursor.is_empty() {
            headers.set(LAST_EVENT_ID, &js::to_byte_string(&self.cursor))?;
        }
        Ok(headers)
    }
}

pub async fn post(url: &str, like: &Request, changes: &Changes) -> Result<PostResult, JsValue> {
    let headers = headers_of(like)?;
    headers.delete("accept")?;
    headers.delete("content-type")?;
    let init = init(like, &headers, &AbortSignal::timeout_with_u32(POST_TIMEOUT));
    init.set_method("POST");
    init.set_body(&JSON::stringify(&js::to_js(changes))?.into());
    let response = send(&web_sys::Request::new_with_str_and_init(url, &init)?).await?;
    if response.status() != 200 {
        return Ok(PostResult::Status(response.status()));
    }
    let outcome: Outcome = js::from_js(JsFuture::from(response.json()?).await?)?;
    Ok(PostResult::Done(outcome.refused))
}

/// Sends the request with no cursor, and reads nothing.
async fn is_answered(request: &Request) -> bool {
    let (Ok(trial), Ok(headers)) = (AbortController::new(), headers_of(request)) else { return false };
    let signals = js_sys::Array::of2(&trial.signal(), &AbortSignal::timeout_with_u32(TRIAL_TIMEOUT));
    let init = init(request, &headers, &AbortSignal::any(&signals));
    let answer = JsFuture::from(js::scope().fetch_with_str_and_init(&request.url, &init)).await;
    trial.abort();
    answer.is_ok()
}

fn headers_of(request: &Request) -> Result<Headers, JsValue> {
    Headers::new_with_str_sequence_sequence(&js::to_js(&request.headers))
}

fn init(like: &Request, headers: &Headers, signal: &AbortSignal) -> RequestInit {
    js::object(&[
        ("headers", headers.into()),
        ("credentials", (&like.credentials).into()),
        ("mode", (&like.mode).into()),
        ("redirect", (&like.redirect).into()),
        ("referrer", (&like.referrer).into()),
        ("referrerPolicy", (&like.referrer_policy).into()),
        // Through the HTTP cache, a second GET of a URL waits for the first to end.
        ("cache", "no-store".into()),
        ("signal", signal.into()),
    ])
}

async fn send(request: &web_sys::Request) -> Result<Response, JsValue> {
    Ok(JsFuture::from(js::scope().fetch_with_request(request)).await?.unchecked_into())
}

fn is_stream(response: &Response) -> bool {
    let content_type = response.headers().get("content-type").ok().flatten().unwrap_or_default();
    response.status() == 200 && is_event_stream(&content_type)
}
