//! Adds Tabwire to an app: a tag to each page that a browser navigates to, and a prefix to the app's own service worker.
//! Any other body, and any that cannot be rewritten safely, passes as it came.

mod page;
mod purpose;
mod rollout;
mod splice;
mod validators;
mod worker;

use std::time::{Duration, Instant};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Method, StatusCode,
        header::{
            ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_LENGTH,
            CONTENT_TYPE, HOST, VARY,
        },
    },
    response::Response,
};
pub use rollout::Rollout;

use self::{
    page::Place,
    purpose::{Purpose, vary},
    rollout::Draw,
    splice::{Spliced, splice},
    validators::Held,
};
use crate::{
    coding::{self, Coding, Reader},
    headers,
    scripts::Scripts,
    throttle::Throttle,
    upload::hold_until_sent,
};

/// One request, and what its answer may turn out to need.
struct Rewrite<'a> {
    scripts: &'a Scripts,
    purpose: Purpose,
    told_by: &'static [&'static str],
    draw: Draw,
    method: Method,
    host: Option<HeaderValue>,
    accepts_gzip: bool,
}

enum Outcome {
    Rewritten(Response),
    Untouched(Response),
}

/// Gets the answer to a request from `send`, and rewrites it if it should be.
pub async fn fetch<E, F>(
    mut request: Request,
    scripts: &Scripts,
    rollout: &Rollout,
    send: impl Fn(Request) -> F,
) -> Result<Response, E>
where
    F: Future<Output = Result<Response, E>>,
{
    let rewrite = Rewrite::of(&request, scripts, rollout);
    let held = rewrite.prepare(request.headers_mut());
    let (head, body) = request.into_parts();
    let may_lack_addition = held == Held::Original && rewrite.is_wanted() && body.is_end_stream();
    let spare_head = may_lack_addition.then(|| head.clone());

    let response = send(Request::from_parts(head, body)).await?;
    if response.status() != StatusCode::NOT_MODIFIED {
        let (Outcome::Rewritten(response) | Outcome::Untouched(response)) = rewrite.apply(response).await;
        return Ok(response);
    }
    let (mut not_modified, _) = response.into_parts();
    // A 304 seldom says what the copy is. If it is a page, it must be replaced; if it is a PDF, the 304 stands.
    if let Some(mut head) = spare_head.filter(|_| rewrite.may_stand_for_own_type(&not_modified.headers)) {
        validators::remove(&mut head.headers);
        if let Ok(whole) = send(Request::from_parts(head, Body::empty())).await
            && whole.status().is_success()
            && let Outcome::Rewritten(rewritten) = rewrite.apply(whole).await
        {
            return Ok(rewritten);
        }
    }
    rewrite.confirm(&mut not_modified.headers, held);
    Ok(Response::from_parts(not_modified, Body::empty()))
}

impl<'a> Rewrite<'a> {
    fn of(request: &Request, scripts: &'a Scripts, rollout: &Rollout) -> Self {
        let headers = request.headers();
        Self {
            scripts,
            purpose: if request.method() == Method::HEAD { Purpose::Other } else { Purpose::of(headers) },
            told_by: Purpose::told_by(headers),
            draw: rollout.draw(request.uri().path(), headers),
            method: request.method().clone(),
            host: headers.get(HOST).cloned(),
            accepts_gzip: coding::accepts_gzip(headers),
        }
    }

    fn is_wanted(&self) -> bool {
        self.purpose != Purpose::Other && self.draw.is_chosen()
    }

    fn prepare(&self, request: &mut HeaderMap) -> Held {
        if self.is_wanted() && self.accepts_gzip && coding::is_short_of_memory() {
            request.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        validators::translate_if_match(request);
        if self.method != Method::GET {
            return Held::Nothing;
        }
        validators::translate(request, self.is_wanted().then_some(&self.scripts.version))
    }

    async fn apply(&self, mut response: Response) -> Outcome {
        if !self.is_rewritable(&response) {
            return Outcome::Untouched(response);
        }
        self.name_variants(response.headers_mut());
        if self.is_wanted() { Box::pin(self.rewrite(response)).await } else { Outcome::Untouched(response) }
    }

    /// The untouched variant names them too, or a cache would give it to a navigation.
    fn name_variants(&self, response: &mut HeaderMap) {
        if self.purpose != Purpose::Worker && matches!(self.method, Method::GET | Method::HEAD) {
            vary(response, self.told_by);
        }
        if self.purpose != Purpose::Other {
            self.draw.announce(response);
        }
    }

    fn is_rewritable(&self, response: &Response) -> bool {
        let headers = response.headers();
        let has_status = match self.purpose {
            Purpose::Worker => response.status() == StatusCode::OK,
            Purpose::Navigation | Purpose::Other => matches!(response.status().as_u16(), 200..=203 | 400..),
        };
        let is_download = || {
            let disposition = headers.get(CONTENT_DISPOSITION).map_or(&[][..], HeaderValue::as_bytes);
            disposition.to_ascii_lowercase().starts_with(b"attachment")
        };
        has_status
            && self.has_own_type(headers)
            && !is_download()
            && !headers::lists(headers, CACHE_CONTROL, "no-transform")
    }

    fn has_own_type(&self, response: &HeaderMap) -> bool {
        headers::has_type(response, if self.purpose == Purpose::Worker { worker::TYPES } else { &["text/html"] })
    }

    fn may_stand_for_own_type(&self, not_modified: &HeaderMap) -> bool {
        !not_modified.contains_key(CONTENT_TYPE) || self.has_own_type(not_modified)
    }

    async fn rewrite(&self, response: Response) -> Outcome {
        let is_worker = self.purpose == Purpose::Worker;
        let tag = if is_worker { Some(String::new()) } else { self.tag(response.headers()) };
        let Some((tag, coding)) = tag.zip(Coding::of(response.headers())) else { return Outcome::Untouched(response) };
        let Some(reservation) = coding.reserve() else {
            warn_of_memory();
            return Outcome::Untouched(response);
        };
        let (mut head, body) = response.into_parts();
        let tag_bytes = tag.len();
        let length = body.size_hint().exact().filter(|_| coding == Coding::Identity && !is_worker);
        let charset = headers::charset(&head.headers).map(str::to_owned);
        let find =
            move |text: &[u8]| if is_worker { Place::At(0) } else { page::place(text, charset.as_deref(), tag_bytes) };

        let (mut body, length) = match splice(Reader::new(body, coding), Bytes::from(tag), find).await {
            Spliced::Untouched(body) => return Outcome::Untouched(Response::from_parts(head, body)),
            Spliced::Added(text) => (text, length),
            Spliced::Pending(text) => (text, None),
        };
        self.describe(&mut head.headers);
        if let Some(length) = length {
            head.headers.insert(CONTENT_LENGTH, (length + tag_bytes as u64).into());
        }
        if is_worker {
            body = worker::compose(body, self.scripts.worker_prefix.clone());
        }
        if coding != Coding::Identity && self.accepts_gzip {
            head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            body = coding::gzip(body).await;
        }
        Outcome::Rewritten(Response::from_parts(head, hold_until_sent(body, reservation)))
    }

    /// The page script's tag, unless the page's policy would block it.
    fn tag(&self, headers: &HeaderMap) -> Option<String> {
        let host = self.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
        self.scripts.tag(headers, host)
    }

    /// A cache replaces its copy's headers with those of a 304, so they must be true of that copy.
    fn confirm(&self, not_modified: &mut HeaderMap, held: Held) {
        if held == Held::Rewritten {
            self.describe(not_modified);
        }
        if not_modified.contains_key(VARY) && self.may_stand_for_own_type(not_modified) {
            self.name_variants(not_modified);
        }
    }

    /// Makes the headers true of the rewritten body.
    fn describe(&self, headers: &mut HeaderMap) {
        for name in ["content-length", "content-encoding", "content-digest", "repr-digest", "content-md5", "digest"] {
            headers.remove(name);
        }
        // Or a browser could ask the app for the rest of a page that it has in part, and join the two.
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("none"));
        validators::mark(headers, &self.scripts.version);
        if self.purpose == Purpose::Worker {
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
            vary(headers, &["Service-Worker"]);
        }
    }
}

fn warn_of_memory() {
    static WARNINGS: Throttle = Throttle::new(1, Duration::from_secs(60));
    if let Some(skipped) = WARNINGS.admit(Instant::now()) {
        tracing::warn!(skipped, "so many compressed pages are under way that this one passes without the tag");
    }
}
