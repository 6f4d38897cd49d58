//! Fetches a page as a navigation, and judges its tag and its policy.

use axum::{
    body::Body,
    http::{
        HeaderMap, Method,
        header::{
            ACCEPT, ACCEPT_ENCODING, AGE, CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, UPGRADE_INSECURE_REQUESTS,
        },
    },
};
use lol_html::{HtmlRewriter, Settings, element};
use url::{Position, Url};

use super::{
    client::{self, Client},
    report::Problem,
};
use crate::{
    coding::{Coding, Reader},
    headers,
    scripts::{LINK_SCRIPT_PATH, PAGE_SCRIPT_PATH, csp},
};

const REDIRECTS: usize = 10;

/// How much of a page's text is searched for the tag.
const TEXT_BYTES: usize = 2 << 20;

pub struct Page {
    pub url: Url,
    /// As it came.
    headers: HeaderMap,
    /// With each `<meta>` policy as one more header.
    policies: HeaderMap,
    tag: Option<Tag>,
}

struct Tag {
    src: Url,
    nonce: Option<String>,
}

impl Page {
    pub async fn fetch(client: &Client, mut url: Url) -> Result<Self, Problem> {
        for _ in 0..REDIRECTS {
            let request = client
                .request(Method::GET, &url)
                .header(ACCEPT, "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8")
                .header(ACCEPT_ENCODING, "gzip, deflate, br, zstd")
                .header(UPGRADE_INSECURE_REQUESTS, "1");
            let request = if url.scheme() == "https" { request.header("sec-fetch-dest", "document") } else { request };
            let response = client::send(request).await?;
            let status = response.status();
            if status.is_redirection() && response.headers().contains_key(LOCATION) {
                url = follow(&url, headers::text(response.headers(), LOCATION))?;
            } else if matches!(status.as_u16(), 401 | 403) {
                return Err(format!("The page answers {status}. Pass a session with --header \"Cookie: …\"."));
            } else if !status.is_success() {
                return Err(format!("The page answers {status}."));
            } else if !headers::has_type(response.headers(), &["text/html"]) {
                return Err("That is not an HTML page. Give the address of a page that opens the streams.".into());
            } else {
                return Ok(Self::read(url, response.into()).await);
            }
        }
        Err("The page redirects without end. Behind a load balancer, see proxy.trusted_proxies.".into())
    }

    async fn read(url: Url, response: axum::http::Response<reqwest::Body>) -> Self {
        let (head, body) = response.into_parts();
        let mut reader = Reader::new(Body::new(body), Coding::of(&head.headers).unwrap_or(Coding::Identity));
        let mut text = Vec::new();
        while text.len() < TEXT_BYTES
            && let Ok(Some(piece)) = reader.next().await
        {
            text.extend(piece);
        }
        let mut page = Self { url, policies: head.headers.clone(), headers: head.headers, tag: None };
        page.scan(&text);
        page
    }

    fn scan(&mut self, html: &[u8]) {
        let settings = Settings::new()
            .with_strict(false)
            .append_element_content_handler(element!("script[src]", |script| {
                let src = script.get_attribute("src").and_then(|src| self.url.join(&src).ok());
                if let Some(src) = src.filter(|src| src.path() == PAGE_SCRIPT_PATH) {
                    self.tag.get_or_insert(Tag { src, nonce: script.get_attribute("nonce") });
                }
                Ok(())
            }))
            .append_element_content_handler(element!("meta[http-equiv='content-security-policy' i]", |meta| {
                if let Some(policy) = meta.get_attribute("content").and_then(|policy| policy.parse().ok()) {
                    self.policies.append(CONTENT_SECURITY_POLICY, policy);
                }
                Ok(())
            }));
        HtmlRewriter::new(settings, |_: &[u8]| {}).write(html).ok();
    }

    /// Where the page script is, or would be.
    pub fn script(&self) -> Url {
        self.tag.as_ref().map_or_else(|| self.url.join(PAGE_SCRIPT_PATH).expect("it is a path"), |tag| tag.src.clone())
    }

    pub fn admits_tag(&self) -> Result<(), Problem> {
        let Some(tag) = &self.tag else { return Err(format!("The page has no tag. {}", self.why_no_tag())) };
        if !csp::admits_tag(&self.headers, self.resource(&tag.src), tag.nonce.as_deref()) {
            return Err("The page's Content-Security-Policy blocks the tag. Give the tag the page's nonce, or add \
                        its origin to script-src."
                .into());
        }
        Ok(())
    }

    pub fn admits_link(&self, link: &Url) -> Result<(), Problem> {
        let origin = link.origin().ascii_serialization();
        let problem = format!("The page's Content-Security-Policy forbids the link. Add {origin} to connect-src.");
        csp::admits_request(&self.policies, self.resource(link)).then_some(()).ok_or(problem)
    }

    pub fn admits_worker(&self, script: &Url) -> Result<(), Problem> {
        // A shared worker's script must be the page's own, or be data.
        let source = if script.origin() == self.url.origin() { "'self'" } else { "data:" };
        let problem = format!(
            "The page's Content-Security-Policy forbids the shared worker, so each tab holds a link of its own, and six \
             tabs fill the browser's connections. Add {source} to worker-src, and tabwire to any trusted-types list."
        );
        csp::admits_worker(&self.policies, csp::Resource { path: LINK_SCRIPT_PATH, ..self.resource(script) })
            .then_some(())
            .ok_or(problem)
    }

    fn resource<'a>(&self, url: &'a Url) -> csp::Resource<'a> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        csp::Resource { host, path: url.path(), is_own: url.origin() == self.url.origin() }
    }

    fn why_no_tag(&self) -> &'static str {
        if csp::attributes(&self.headers, self.resource(&self.url).host).is_none() {
            "Its Content-Security-Policy would block one. Add 'self' or a nonce to script-src."
        } else if headers::lists(&self.headers, CACHE_CONTROL, "no-transform") {
            "Its Cache-Control has no-transform. Remove that, or put the tag in the page by hand."
        } else if self.headers.contains_key(AGE) {
            "It came from a cache, whose copy may be older than the proxy. Purge it, and ask again."
        } else {
            "Either it does not pass through the proxy, or proxy.rollout leaves it out, or nginx's sub_filter found no \
             <head> in it. The tag can also be added by hand: <script src=\"/_tabwire/tabwire.js\"></script>"
        }
    }
}

fn follow(from: &Url, location: &str) -> Result<Url, Problem> {
    let to = from.join(location).map_err(|_| "The page redirects to something that is no URL.")?;
    if to.host() != from.host() {
        let origin = to.origin().ascii_serialization();
        return Err(format!("The page redirects to {origin}. Give that address, or a session with --header."));
    }
    Ok(to)
}
