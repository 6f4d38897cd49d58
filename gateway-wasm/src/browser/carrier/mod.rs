//! The gateway's half of the proxy: a `fetch` whose response bodies arrive on the proxy's link, and so hold none of
//! the browser's connections. `docs/proxy-link.md` specifies what is said.

mod exchange;
mod link;
mod stream;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tabwire_protocol::proxy_link::{Phase, header};
use wasm_bindgen::prelude::*;
use web_sys::{Request, Response};

use self::link::Link;
use self::stream::Stream;
use super::js;

pub struct Carrier {
    /// The site's origin, with a slash.
    root: String,
    resume_seconds: u32,
    link: RefCell<Option<Rc<Link>>>,
    /// The link before this one found no proxy.
    was_absent: Cell<bool>,
}

pub struct Fetched {
    pub response: Response,
    /// If not, the response holds a connection of its own until it ends.
    pub is_carried: bool,
}

impl Carrier {
    /// `settings` is `self.tabwireProxy`, which only a worker that the proxy serves has.
    pub fn new(settings: &JsValue) -> Option<Self> {
        let resume_seconds = js::get(settings, "resumeSeconds").as_f64()? as u32;
        let root = js::scope().location().origin() + "/";
        Some(Self { root, resume_seconds, link: RefCell::default(), was_absent: Cell::new(false) })
    }

    /// Whether the page script expects a stream in answer. Such a request must go through [`Self::fetch`].
    pub fn is_marked(request: &Request) -> bool {
        request.headers().has(header::EXPECT).unwrap_or(false)
    }

    pub fn serves(&self, request: &Request) -> bool {
        request.url().starts_with(&self.root)
    }

    /// Whether a stream is likely to be carried. While the proxy is absent, asking also looks for it again.
    pub fn is_up(&self) -> bool {
        if self.is_absent() {
            self.link();
        }
        !self.is_absent()
    }

    /// Gives what `fetch` would, except that a redirect by the app is left for the page to follow. `original`
    /// is the page's request that this one stands for.
    pub async fn fetch(&self, request: Request, original: Option<&Request>) -> Result<Fetched, JsValue> {
        match self.open_stream(&request).await {
            Some(stream) => exchange::carried(&request, original.unwrap_or(&request), stream).await,
            None => exchange::direct(&request).await,
        }
    }

    pub fn status(&self) -> JsValue {
        let link = self.link.borrow();
        let state = match link.as_ref().map(|link| link.phase()) {
            _ if self.is_absent() => "absent",
            Some(Phase::Open) => "open",
            Some(Phase::Connecting | Phase::Waiting) => "connecting",
            _ => "idle",
        };
        let streams = link.as_ref().map_or(0, |link| link.streams() as u32);
        js::object(&[("state", state.into()), ("streams", streams.into())])
    }

    async fn open_stream(&self, request: &Request) -> Option<Stream> {
        if !self.serves(request) || !self.is_up() {
            return None;
        }
        // The first link may turn out to be one that a restarted proxy has forgotten.
        for _ in 0..2 {
            let stream = Stream::open(self.link(), request.signal());
            match stream.link.wait_for_attempt().await {
                Phase::Open => return Some(stream),
                Phase::Closed => {}
                _ => break,
            }
        }
        None
    }

    fn is_absent(&self) -> bool {
        let is_absent = |link: &Rc<Link>| link.phase() == Phase::Absent || self.was_absent.get() && !link.has_opened();
        self.link.borrow().as_ref().is_some_and(is_absent)
    }

    /// The present link, or a new one if that is spent.
    fn link(&self) -> Rc<Link> {
        if let Some(link) = self.link.borrow().as_ref().filter(|link| !link.is_spent()) {
            return link.clone();
        }
        self.was_absent.set(self.is_absent());
        self.link.borrow_mut().insert(Link::start(self.resume_seconds)).clone()
    }
}
