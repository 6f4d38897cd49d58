//! The shell: it turns a service worker's events into the engine's inputs, and the engine's actions into Web API calls.
//! Every `JsValue` and every closure lives here.

#[allow(dead_code, reason = "the shell does not use it yet")]
mod carrier;
pub mod config;
mod control;
mod intercept;
mod js;
mod lifetime;
mod network;
mod recent;
mod sink;
mod store;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use js_sys::{Function, Object, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{future_to_promise, spawn_local};
use web_sys::{AbortController, FetchEvent, Performance, Response, ServiceWorker};

use self::intercept::Decision;
use self::network::Fetch;
use self::recent::Recent;
use self::sink::Sink;
use self::store::Store;
use crate::config::Config;
use crate::engine::{Action, Engine, Input, KeyStatus, MAX_BUFFER, Millis, PostResult, TabId, UpstreamId};

/// What the worker's script holds.
#[wasm_bindgen]
pub struct Gateway(Rc<Shell>);

#[wasm_bindgen]
impl Gateway {
    /// Throws a sentence that names the mistake if `config` is not a valid `tabwireConfig`.
    #[wasm_bindgen(constructor)]
    pub fn new(config: &JsValue) -> Result<Gateway, JsValue> {
        Ok(Self(Shell::new(config::parse(config)?)?))
    }

    /// The listener for `fetch`.
    pub fn fetch(&self, event: &FetchEvent) -> Result<(), JsValue> {
        self.0.note_activity();
        let decision = self.0.intercept(&event.request(), event.client_id().unwrap_or_default());
        match decision {
            Decision::NotAStream => {}
            // A host worker that fetched the stream for itself would lose its `Last-Event-ID`.
            Decision::Leave => event.stop_immediate_propagation(),
            Decision::Respond(response) => event.respond_with(&response)?,
        }
        Ok(())
    }

    /// Answers a message from the page script.
    pub fn command(&self, message: JsValue) -> Promise {
        self.0.note_activity();
        future_to_promise(self.0.clone().command(message))
    }
}

enum State {
    /// Storage has yet to say whether the gateway is disabled.
    Starting,
    On,
    Disabled,
    Unavailable(String),
}

struct Shell {
    config: Config,
    engine: RefCell<Engine>,
    state: RefCell<State>,
    /// Resolves when the state is no longer `Starting`.
    started: Promise,
    store: RefCell<Option<Store>>,

    user_agent: String,
    /// Firefox shows workers `Last-Event-ID` and stops them when idle. No feature test tells either beforehand.
    is_firefox: bool,

    sinks: RefCell<Vec<(TabId, Sink)>>,
    fetches: RefCell<Vec<(UpstreamId, AbortController)>>,
    /// The response that is being relayed at this moment.
    refusal: RefCell<Option<Response>>,
    /// Marks whose redirect is on its way.
    new_marks: Recent<String, 4096>,
    refused_marks: Recent<String, 4096>,
    direct: Recent<KeyStatus, 32>,

    clock: Performance,
    timer: Cell<Option<(i32, Millis)>>,
    swept_at: Cell<Millis>,
    successor: RefCell<Option<(ServiceWorker, Millis)>>,
    on_tick: Closure<dyn Fn()>,
    /// Every stream's `cancel` is this one closure, bound to the promise of its response.
    on_cancel: Closure<dyn Fn(Promise)>,
}

impl Shell {
    fn new(config: Config) -> Result<Rc<Self>, JsValue> {
        let user_agent = js::scope().navigator().user_agent()?;
        let is_firefox = user_agent.contains("Gecko/");
        let clock = js::scope().performance().ok_or("the worker has no clock")?;
        let (started, on_started, _) = js::deferred();
        let shell = Rc::new_cyclic(|weak: &Weak<Self>| {
            let (ticked, cancelled) = (weak.clone(), weak.clone());
            Self {
                config,
                engine: RefCell::new(Engine::new(is_firefox)),
                state: RefCell::new(State::Starting),
                started,
                store: RefCell::default(),
                user_agent,
                is_firefox,
                sinks: RefCell::default(),
                fetches: RefCell::default(),
                refusal: RefCell::default(),
                new_marks: Recent::default(),
                refused_marks: Recent::default(),
                direct: Recent::default(),
                clock,
                timer: Cell::default(),
                swept_at: Cell::default(),
                successor: RefCell::default(),
                on_tick: Closure::new(move || ticked.upgrade().iter().for_each(Self::tick)),
                on_cancel: Closure::new(move |id| cancelled.upgrade().iter().for_each(|shell| shell.cancel(&id))),
            }
        });
        shell.start(on_started);
        Ok(shell)
    }

    fn now(&self) -> Millis {
        self.clock.now() as Millis
    }

    fn store(&self) -> Result<Store, JsValue> {
        self.store.borrow().clone().ok_or_else(|| "IndexedDB is not open".into())
    }

    fn note_activity(&self) {
        self.engine.borrow_mut().handle(self.now(), Input::Activity);
    }

    fn handle(self: &Rc<Self>, input: Input) {
        if let Input::Over(upstream, _) = input {
            self.fetches.borrow_mut().retain(|(id, _)| *id != upstream);
        }
        self.engine.borrow_mut().handle(self.now(), input);
        self.act();
    }

    fn cancel(self: &Rc<Self>, response: &Promise) {
        let found = self.sinks.borrow_mut().extract_if(.., |(_, sink)| Object::is(&sink.response(), response)).next();
        if let Some((tab, _)) = found {
            self.handle(Input::Left(tab));
        }
    }

    /// Performs the engine's actions, and only then tells it what came of them.
    fn act(self: &Rc<Self>) {
        let actions = self.engine.borrow_mut().take_actions();
        let outcomes: Vec<_> = actions.into_iter().filter_map(|action| self.perform(action)).collect();
        outcomes.into_iter().for_each(|input| self.handle(input));
        self.schedule_tick();
    }

    fn perform(self: &Rc<Self>, action: Action) -> Option<Input<'static>> {
        let shell = self.clone();
        let mut sinks = self.sinks.borrow_mut();
        let index_of = |tab| sinks.iter().position(|(id, _)| *id == tab);
        match action {
            Action::Fetch { upstream: id, request, cursor, offer_link } => {
                let controller = AbortController::new().expect("an AbortController takes no arguments");
                let fetch = Fetch { id, request, cursor, offer_link, signal: controller.signal() };
                self.fetches.borrow_mut().push((id, controller));
                spawn_local(async move { shell.read_upstream(fetch).await });
            }
            Action::Abort(upstream) => {
                self.fetches
                    .borrow_mut()
                    .extract_if(.., |(id, _)| *id == upstream)
                    .for_each(|(_, fetch)| fetch.abort());
            }
            Action::Post { post, url, request, changes } => spawn_local(async move {
                let result = network::post(&url, &request, changes).await.unwrap_or(PostResult::Failed);
                shell.handle(Input::Posted(post, result));
            }),
            Action::Open(tab, head) => {
                let index = index_of(tab)?;
                let sink = &mut sinks[index].1;
                let on_cancel =
                    self.on_cancel.as_ref().unchecked_ref::<Function>().bind1(&JsValue::NULL, &sink.response());
                if sink.open(&head, &on_cancel).is_err() {
                    sinks.swap_remove(index).1.answer(&Response::error()).ok();
                    return Some(Input::Left(tab));
                }
            }
            // A write fails only on a stream that was cancelled, which `on_cancel` reports.
            Action::Write(tab, bytes) => {
                let behind = sinks[index_of(tab)?].1.write(&bytes).ok()?;
                return (behind > MAX_BUFFER).then_some(Input::Behind(tab, behind));
            }
            Action::Finish(tab, finish, resume) => {
                let index = index_of(tab)?;
                self.finish(sinks.swap_remove(index).1, finish, resume);
            }
            Action::Warn(message) => js::warn(&message),
        }
        None
    }
}
