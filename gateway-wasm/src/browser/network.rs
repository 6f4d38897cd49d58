//! The gateway's own requests: upstreams, and POSTs to a link.

use std::rc::Rc;

use js_sys::{Array, JSON, Uint8Array};
use tabwire_protocol::link::{Changes, OFFER, Refused};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{AbortController, AbortSignal, ReadableStreamDefaultReader, Response};

use super::Shell;
use super::js::{self, array, get, object, text};
use crate::config::is_event_stream;
use crate::engine::{Finish, Head, Input, PostResult, UpstreamId};
use crate::request::{Headers, Request, redact};

/// Above the time that a bridge allows an app's auth endpoint.
const POST_TIMEOUT: u32 = 30_000;

pub struct Fetch {
    pub id: UpstreamId,
    pub request: Rc<Request>,
    pub cursor: Vec<u8>,
    pub offer_link: bool,
    pub signal: AbortSignal,
}

impl Shell {
    /// Runs one upstream from its request to its end.
    pub(super) async fn read_upstream(self: &Rc<Self>, fetch: Fetch) {
        let finish = match fetch.send(&fetch.cursor, &fetch.signal).await {
            Ok(response) if is_stream(&response) => {
                let head = Head { status_text: response.status_text(), headers: js::read_headers(&response.headers()) };
                self.handle(Input::Opened(fetch.id, head));
                self.read_body(fetch.id, &response).await.map_or(Finish::Error, |()| Finish::Close)
            }
            Ok(response) => return self.relay(fetch.id, response),
            Err(_) if fetch.was_refused_its_cursor().await => {
                self.note_direct(&fetch.request.url, "its server refuses the preflight for Last-Event-ID");
                js::warn(&format!(
                    "{} resumes on connections of its own, because its server refuses the preflight for Last-Event-ID. \
                     List that header in Access-Control-Allow-Headers to keep it shared.",
                    redact(&fetch.request.url)
                ));
                Finish::Native
            }
            // Firefox retries after some network errors, but never after a worker's. So it must meet this one itself.
            Err(_) if self.is_firefox && fetch.request.like_event_source && fetch.request.redirect == "follow" => {
                Finish::Native
            }
            Err(_) => Finish::Error,
        };
        self.handle(Input::Over(fetch.id, finish));
    }

    async fn read_body(self: &Rc<Self>, id: UpstreamId, response: &Response) -> Result<(), JsValue> {
        let Some(body) = response.body() else { return Ok(()) };
        let reader = ReadableStreamDefaultReader::new(&body)?;
        while let Ok(chunk) = get(&JsFuture::from(reader.read()).await?, "value").dyn_into::<Uint8Array>() {
            self.handle(Input::Chunk(id, &chunk.to_vec()));
        }
        Ok(())
    }

    /// Gives each of the upstream's tabs a copy of a response that is not a stream.
    fn relay(self: &Rc<Self>, id: UpstreamId, response: Response) {
        self.refusal.replace(Some(response));
        self.handle(Input::Over(id, Finish::Relay));
        // The connection closes once the original and all its copies are cancelled.
        if let Some(body) = self.refusal.take().and_then(|response| response.body()) {
            drop(JsFuture::from(body.cancel()));
        }
    }
}

impl Fetch {
    async fn send(&self, cursor: &[u8], signal: &AbortSignal) -> Result<Response, JsValue> {
        let mut headers = self.request.headers.clone();
        if !cursor.is_empty() {
            headers.push(("last-event-id".into(), js::to_byte_string(cursor)));
        }
        if self.offer_link {
            headers.push(("accept".into(), OFFER.into()));
        }
        send(&self.request.url, &self.request, &headers, None, signal).await
    }

    /// A browser sends `Last-Event-ID` across origins freely, but a worker needs a preflight. Script cannot see why a
    /// request failed, so this asks again without the header, and reads nothing.
    async fn was_refused_its_cursor(&self) -> bool {
        let is_possible = !self.cursor.is_empty() && !self.request.same_origin && self.request.redirect == "follow";
        let Some(trial) = AbortController::new().ok().filter(|_| is_possible && !self.signal.aborted()) else {
            return false;
        };
        let is_reachable =
            self.send(&[], &AbortSignal::any(&array([self.signal.clone(), trial.signal()]))).await.is_ok();
        trial.abort();
        is_reachable
    }
}

pub async fn post(url: &str, request: &Request, changes: Changes) -> Result<PostResult, JsValue> {
    let attach = changes.attach.into_iter().map(|attach| {
        object::<JsValue>(&[
            ("stream", attach.stream.into()),
            ("query", attach.query.into()),
            ("last_event_id", attach.last_event_id.into()),
        ])
    });
    let body =
        object(&[("secret", changes.secret.into()), ("attach", array(attach)), ("detach", array(changes.detach))]);
    let mut headers = request.headers.clone();
    headers.retain(|(name, _)| name != "accept" && name != "content-type");
    let timeout = AbortSignal::timeout_with_u32(POST_TIMEOUT);
    let response = send(url, request, &headers, Some(JSON::stringify(&body)?.into()), &timeout).await?;
    if response.status() != 200 {
        return Ok(PostResult::Status(response.status()));
    }
    let refused: Array = get(&JsFuture::from(response.json()?).await?, "refused").dyn_into()?;
    let number = |value: &JsValue, name| get(value, name).as_f64().unwrap_or_default();
    let refused = refused.iter().map(|one| Refused {
        stream: number(&one, "stream") as u32,
        status: number(&one, "status") as u16,
        content_type: text(&one, "content_type"),
        body: text(&one, "body"),
    });
    Ok(PostResult::Done(refused.collect()))
}

async fn send(
    url: &str,
    like: &Request,
    headers: &Headers,
    body: Option<JsValue>,
    signal: &AbortSignal,
) -> Result<Response, JsValue> {
    let init = object(&[
        ("method", if body.is_some() { "POST" } else { "GET" }.into()),
        ("body", body.unwrap_or_default()),
        ("headers", js::write_headers(headers)),
        ("credentials", (&like.credentials).into()),
        ("mode", (&like.mode).into()),
        ("redirect", (&like.redirect).into()),
        ("referrer", (&like.referrer).into()),
        ("referrerPolicy", (&like.referrer_policy).into()),
        // Through the HTTP cache, a second request for a URL waits for the first to end.
        ("cache", "no-store".into()),
        ("signal", signal.into()),
    ]);
    Ok(JsFuture::from(js::scope().fetch_with_str_and_init(url, &init)).await?.unchecked_into())
}

fn is_stream(response: &Response) -> bool {
    let content_type = response.headers().get("content-type").ok().flatten().unwrap_or_default();
    response.status() == 200 && is_event_stream(&content_type)
}
