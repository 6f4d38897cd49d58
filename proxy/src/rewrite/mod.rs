//! Adds the gateway to an app: a tag to each page, and the gateway's code to the app's own service worker.

mod csp;
mod page;
mod validators;
mod worker;

use std::sync::Arc;

use axum::{
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Method, StatusCode,
        header::{
            ACCEPT, ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING,
            CONTENT_LENGTH, HOST, VARY,
        },
    },
    response::Response,
};

use crate::{
    coding::{self, Coding},
    headers,
    scripts::Scripts,
};

/// What a request may turn out to need.
pub struct Rewrite {
    kind: Kind,
    scripts: Arc<Scripts>,
    host: Option<HeaderValue>,
    accepts_gzip: bool,
    /// The browser asks whether a copy that the proxy has rewritten is still good.
    is_revalidating: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// A browser will show the answer.
    Navigation,
    /// The client does not say what the answer is for, so it gets a tag only if it is a whole document.
    Unknown,
    Worker,
}

impl Kind {
    /// HTML that a script fetches is left alone: it may be data, or be checked against a hash.
    fn of(request: &Request) -> Option<Self> {
        let headers = request.headers();
        match headers::text(headers, "sec-fetch-dest") {
            _ if request.method() == Method::HEAD => None,
            // When it looks for an update, Firefox sends `Service-Worker` for a worker's imports too.
            "script" => None,
            _ if headers.contains_key("service-worker") => Some(Self::Worker),
            "document" | "frame" | "iframe" => Some(Self::Navigation),
            "" => Some(Self::Unknown),
            _ => None,
        }
    }
}

impl Rewrite {
    /// Also sees to it that the app cannot answer 304 for a copy that lacks the gateway.
    pub fn prepare(request: &mut Request, scripts: &Arc<Scripts>) -> Option<Self> {
        let kind = Kind::of(request)?;
        let is_get = request.method() == Method::GET;
        let headers = request.headers_mut();
        let is_revalidating = is_get && validators::restore(headers, &scripts.version);
        let wants_rewrite = kind != Kind::Unknown || headers::text(headers, ACCEPT).starts_with("text/html");
        if is_get && wants_rewrite && !is_revalidating {
            validators::remove(headers);
        }
        let accepts_gzip = headers::items(headers, ACCEPT_ENCODING).any(|coding| coding == "gzip");
        Some(Self { kind, scripts: scripts.clone(), host: headers.get(HOST).cloned(), accepts_gzip, is_revalidating })
    }

    pub fn apply(self, response: Response) -> Response {
        let (mut head, body) = response.into_parts();
        let headers = &mut head.headers;
        if head.status == StatusCode::NOT_MODIFIED && self.is_revalidating {
            self.describe(headers);
            return Response::from_parts(head, body);
        }
        let Some(coding) = self.fits(head.status, headers).then(|| Coding::of(headers)).flatten() else {
            return Response::from_parts(head, body);
        };
        let mut body = if self.kind == Kind::Worker {
            worker::compose(coding.decode(body), self.scripts.worker_prefix.clone())
        } else if let Some(tag) = self.tag(headers) {
            page::inject(coding.decode(body), tag, self.kind == Kind::Navigation)
        } else {
            return Response::from_parts(head, body);
        };
        self.describe(headers);
        if self.accepts_gzip && (coding != Coding::Identity || self.kind == Kind::Worker) {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            body = coding::gzip(body);
        }
        Response::from_parts(head, body)
    }

    fn fits(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        if self.kind == Kind::Worker {
            return status == StatusCode::OK && headers::has_type(headers, worker::TYPES);
        }
        let is_shown = matches!(status.as_u16(), 200..=203 | 400..);
        let is_download = || headers::text(headers, CONTENT_DISPOSITION).to_ascii_lowercase().starts_with("attachment");
        is_shown && headers::has_type(headers, &["text/html"]) && !is_download()
    }

    /// The page script's tag, unless the page's policy would block it.
    fn tag(&self, headers: &HeaderMap) -> Option<String> {
        let host = self.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
        let nonce = csp::admit_script(headers, host)?.attribute();
        Some(format!("<script {}{nonce}></script>", self.scripts.tag_attributes))
    }

    /// Makes the headers true of the rewritten body.
    fn describe(&self, headers: &mut HeaderMap) {
        for name in [CONTENT_LENGTH, CONTENT_ENCODING, ACCEPT_RANGES] {
            headers.remove(name);
        }
        for digest in ["content-digest", "repr-digest", "content-md5", "digest"] {
            headers.remove(digest);
        }
        validators::mark(headers, &self.scripts.version);
        if self.kind == Kind::Worker {
            csp::admit_webassembly(headers);
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
            headers.append(VARY, HeaderValue::from_static("Service-Worker, Accept-Encoding"));
        } else {
            headers.append(VARY, HeaderValue::from_static("Sec-Fetch-Dest"));
        }
    }
}
