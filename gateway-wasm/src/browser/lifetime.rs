//! The worker's start, its clock, and its watch for departed pages and for its own successor.

use std::rc::Rc;

use js_sys::Function;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};

use super::js::{self, describe};
use super::store::Store;
use super::{Shell, State};
use crate::engine::{Input, Millis};

/// Streams are left to the browser for as long as storage takes beyond this to open.
const STORAGE_WAIT: u32 = 5000;

/// Chromium does not cancel the streams of a page that navigates away, so their clients are looked up this often.
const SWEEP_INTERVAL: Millis = 2000;

/// How long streams are turned away for a successor, which may be one that chooses to wait.
const UPDATE_WAIT: Millis = 8000;

/// A successor that has not taken over after this long is told to ask again.
const REMINDER_WAIT: u32 = 2000;

impl Shell {
    /// Loads the stored state, and calls `on_started` once requests can be decided.
    pub(super) fn start(self: &Rc<Self>, on_started: Function) {
        let (shell, on_timeout) = (self.clone(), on_started.clone());
        spawn_local(async move {
            js::sleep(STORAGE_WAIT).await;
            if matches!(*shell.state.borrow(), State::Starting) {
                shell.step_aside(&"it has not opened".into());
                on_timeout.call0(&JsValue::UNDEFINED).ok();
            }
        });
        let shell = self.clone();
        spawn_local(async move {
            if let Err(error) = shell.load().await {
                shell.step_aside(&error);
            }
            on_started.call0(&JsValue::UNDEFINED).ok();
        });
    }

    async fn load(&self) -> Result<(), JsValue> {
        let store = Store::open().await?;
        self.state.replace(if store.is_disabled().await? { State::Disabled } else { State::On });
        self.store.replace(Some(store));
        Ok(())
    }

    /// Without storage a cursor could be lost, so new streams are left to the browser. Open ones go on.
    pub(super) fn step_aside(&self, error: &JsValue) {
        let reason = format!("IndexedDB is not usable ({})", describe(error));
        if !matches!(self.state.replace(State::Unavailable(reason.clone())), State::Unavailable(_)) {
            js::warn(&format!("{reason}. Streams use the browser's own connections."));
        }
    }

    /// Makes sure of a tick no later than the engine wants one.
    pub(super) fn schedule_tick(&self) {
        let Some(delay) = self.engine.borrow().next_tick() else { return };
        let due = self.now() + delay;
        match self.timer.get() {
            Some((_, earlier)) if earlier <= due => return,
            Some((timer, _)) => js::scope().clear_timeout_with_handle(timer),
            None => {}
        }
        self.timer.set(Some((js::set_timeout(self.on_tick.as_ref().unchecked_ref(), delay as u32), due)));
    }

    pub(super) fn tick(self: &Rc<Self>) {
        self.timer.set(None);
        self.handle(Input::Tick);
        self.make_way();
        if self.now() >= self.swept_at.get() + SWEEP_INTERVAL {
            self.swept_at.set(self.now());
            self.sweep();
        }
    }

    /// Chromium activates a new worker only when the old one has no open response. Firefox does not wait.
    fn make_way(self: &Rc<Self>) {
        let Some(waiting) = js::scope().registration().waiting().filter(|_| !self.is_firefox) else { return };
        if self.successor.borrow().as_ref().is_none_or(|(known, _)| *known != waiting) {
            self.successor.replace(Some((waiting.clone(), self.now())));
            self.handle(Input::Drain);
            // If a request restarts this worker just as it stops, Chromium forgets to hurry it out, for five minutes.
            spawn_local(async move {
                js::sleep(REMINDER_WAIT).await;
                waiting.post_message(&js::object(&[("tabwire", "take-over".into())])).ok();
            });
        }
    }

    pub(super) fn is_updating(&self) -> bool {
        self.successor.borrow().as_ref().is_some_and(|(_, since)| self.now() < since + UPDATE_WAIT)
    }

    fn sweep(self: &Rc<Self>) {
        for client in self.engine.borrow().clients().into_iter().filter(|client| !client.is_empty()) {
            let shell = self.clone();
            spawn_local(async move {
                if JsFuture::from(js::scope().clients().get(&client)).await.is_ok_and(|found| found.is_undefined()) {
                    shell.handle(Input::ClientGone(&client));
                }
            });
        }
    }
}
