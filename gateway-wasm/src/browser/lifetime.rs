//! The engine's clock, and the watch for departed pages and for this worker's successor.

use std::rc::Rc;

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};

use super::{Shell, js};
use crate::engine::{Browser, Input, Millis};

/// Chromium does not cancel the streams of a page that navigates away, so their clients are looked up this often.
const SWEEP_INTERVAL: Millis = 2000;

impl Shell {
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
        if self.host.is_abandoned() {
            return;
        }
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
        let Some(waiting) = js::scope().registration().waiting() else { return };
        if self.browser == Browser::Firefox || !self.engine.borrow().can_drain() {
            return;
        }
        if self.successor.replace(Some(waiting.clone())) != Some(waiting) {
            self.handle(Input::Drain);
            self.host.made_way();
        }
    }

    fn sweep(self: &Rc<Self>) {
        let clients = self.engine.borrow().clients();
        for id in clients.into_iter().filter(|id| !id.is_empty()) {
            let shell = self.clone();
            spawn_local(async move {
                if let Ok(client) = JsFuture::from(js::scope().clients().get(&id)).await {
                    shell.handle(Input::Client { id: &id, is_listed: !client.is_undefined() });
                }
            });
        }
    }
}
