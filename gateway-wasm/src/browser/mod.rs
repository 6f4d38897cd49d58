//! The shell: it turns a service worker's events into the engine's inputs, and the engine's actions into Web API calls.
//! Every `JsValue` and every closure lives here.
//!
//! What has to outlive a trap in the WebAssembly is kept by the [`Host`], which is JavaScript.

pub mod config;
mod exports;
mod host;
mod intercept;
mod js;
mod lifetime;
mod network;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use web_sys::{Performance, Response, ServiceWorker};

pub use self::exports::Gateway;
use self::host::Host;
use self::network::{Fetch, Pause};
use crate::config::Config;
use crate::engine::{Action, Browser, Engine, Finish, Input, Millis, PAUSE_AT, PostResult, StreamId};

/// No field stays borrowed during a call to JavaScript, which may call back.
struct Shell {
    config: Config,
    host: Host,
    engine: RefCell<Engine>,
    browser: Browser,
    user_agent: String,

    pauses: RefCell<Vec<Pause>>,
    /// The response that is being relayed at this moment.
    relayed: RefCell<Option<Response>>,

    clock: Performance,
    timer: Cell<Option<(i32, Millis)>>,
    on_tick: Closure<dyn Fn()>,
    swept_at: Cell<Millis>,
    /// The waiting worker for which streams have been ended.
    successor: Cell<Option<ServiceWorker>>,
}

impl Shell {
    fn new(config: Config, host: Host) -> Result<Rc<Self>, JsValue> {
        let user_agent = js::scope().navigator().user_agent()?;
        let browser = identify(&user_agent);
        let clock = js::scope().performance().ok_or("the worker has no clock")?;
        let seed = (js_sys::Math::random() * f64::from(u32::MAX)) as u32;
        Ok(Rc::new_cyclic(|weak: &Weak<Self>| {
            let weak = weak.clone();
            Self {
                config,
                host,
                engine: RefCell::new(Engine::new(browser, seed)),
                browser,
                user_agent,
                pauses: RefCell::default(),
                relayed: RefCell::default(),
                clock,
                timer: Cell::default(),
                on_tick: Closure::new(move || weak.upgrade().iter().for_each(Self::tick)),
                swept_at: Cell::default(),
                successor: Cell::default(),
            }
        }))
    }

    fn now(&self) -> Millis {
        self.clock.now() as Millis
    }

    fn handle(self: &Rc<Self>, input: Input) {
        // After a trap, this instance's timer and requests still call in.
        if self.host.is_abandoned() {
            return;
        }
        let now = self.now();
        self.engine.borrow_mut().handle(now, input);
        self.act();
    }

    /// Performs the engine's actions, and only then tells it which readers are behind.
    fn act(self: &Rc<Self>) {
        let actions = self.engine.borrow_mut().take_actions();
        let mut outcomes = Vec::new();
        for action in actions {
            outcomes.extend(self.perform(action));
        }
        for outcome in outcomes {
            self.handle(outcome);
        }
        self.schedule_tick();
    }

    fn perform(self: &Rc<Self>, action: Action) -> Option<Input<'static>> {
        let host = &self.host;
        match action {
            Action::Fetch { upstream: id, stream, request, cursor, offer_link } => {
                let (original, signal) = (host.request(stream.0), host.begin_fetch(id.0));
                let fetch = Fetch { id, request, original, cursor, offer_link, signal };
                let shell = self.clone();
                spawn_local(async move { shell.read_upstream(fetch).await });
            }
            Action::Pause(upstream, true) => self.pause(upstream),
            Action::Pause(upstream, false) => self.unpause(upstream),
            Action::Abort(upstream) => {
                host.abort_fetch(upstream.0);
                self.unpause(upstream);
            }
            Action::Post { post, url, request, changes } => {
                let shell = self.clone();
                spawn_local(async move {
                    let result = network::post(&url, &request, &changes).await;
                    shell.handle(Input::Posted(post, result.unwrap_or(PostResult::Failed)));
                });
            }
            Action::Load(stream, mark) => host.load(stream.0, &mark),
            Action::Forget(mark) => host.forget(&mark),
            Action::Track(stream, mark) => host.track(stream.0, &mark),
            Action::Progress(stream, resume) => {
                host.progress(stream.0, &js::to_byte_string(&resume.cursor), resume.retry);
            }
            Action::Open(stream, head) => host.open(stream.0, &head.status_text, js::to_js(&head.headers)),
            Action::Write(stream, bytes) => {
                let behind = host.write(stream.0, &bytes);
                return (behind > PAUSE_AT).then(|| {
                    host.await_reader(stream.0);
                    Input::Behind(stream, behind)
                });
            }
            Action::Finish(stream, finish) => self.finish(stream, finish),
            Action::Warn(message) => js::warn(&message),
        }
        None
    }

    fn finish(&self, StreamId(id): StreamId, finish: Finish) {
        match finish {
            Finish::Close => self.host.close(id),
            Finish::Error => self.host.fail(id),
            Finish::Relay => {
                let copy = self.relayed.borrow().as_ref().and_then(|response| response.clone().ok());
                self.host.relay(id, &copy.unwrap_or_else(Response::error));
            }
            Finish::Answer { status, headers, body } => self.host.answer(id, status, js::to_js(&headers), &body),
            Finish::Redirect(url) => self.host.redirect(id, &url),
            Finish::Forward => self.host.forward(id),
        }
    }
}

/// No feature test tells beforehand how a browser treats a worker's streams. Only Chromium has `userAgentData`, which
/// it keeps when it is told to pose as another browser.
fn identify(user_agent: &str) -> Browser {
    if js::get(&js::scope().navigator(), "userAgentData").is_object() || user_agent.contains("Chrome/") {
        Browser::Chromium
    } else if user_agent.contains("Gecko/") {
        Browser::Firefox
    } else {
        Browser::WebKit
    }
}
