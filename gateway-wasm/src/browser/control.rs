//! Answers the page script. A command is a message `{tabwire: NAME, …}`.

use std::rc::Rc;

use js_sys::WebAssembly::Memory;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::js::{array, get, object, text};
use super::{Shell, State};
use crate::config::Mode;
use crate::engine::{Input, KeyStatus, Resume};
use crate::mark::Mark;
use crate::request::redact;

impl Shell {
    pub async fn command(self: Rc<Self>, message: JsValue) -> Result<JsValue, JsValue> {
        JsFuture::from(self.started.clone()).await?;
        let url = text(&message, "url");
        let mark = Mark::split(&url).1.and_then(Mark::id);
        match (text(&message, "tabwire").as_str(), mark) {
            ("status", _) => return Ok(self.status()),
            ("ping", _) => {}
            ("reset", _) => self.handle(Input::Reset),
            ("disable", _) => self.set_disabled(true).await?,
            ("enable", _) => self.set_disabled(false).await?,
            ("should-reopen", Some(mark)) => return Ok(self.should_reopen(&url, mark).into()),
            ("cursor", Some(mark)) => {
                self.store()?
                    .save(mark, &Resume { cursor: text(&message, "cursor").into_bytes(), retry: None })
                    .await?;
            }
            (name, _) => return Err(format!("this worker has no command \"{name}\"").into()),
        }
        Ok(JsValue::UNDEFINED)
    }

    async fn set_disabled(self: &Rc<Self>, disabled: bool) -> Result<(), JsValue> {
        if let State::Unavailable(reason) = &*self.state.borrow() {
            return Err(reason.into());
        }
        self.store()?.set_disabled(disabled).await?;
        self.state.replace(if disabled { State::Disabled } else { State::On });
        if disabled {
            self.handle(Input::Reset);
        }
        Ok(())
    }

    /// Whether the gateway would serve this `EventSource` if it were opened again. Not so if this worker gave it a
    /// refusal; one that closed with no refusal was lost along with an earlier worker.
    fn should_reopen(&self, url: &str, mark: &str) -> bool {
        let is_taken = self.config.policy(url, "text/event-stream").is_some_and(|policy| policy.mode != Mode::Direct);
        is_taken && matches!(*self.state.borrow(), State::On) && self.refused_marks.take(|one| one == mark).is_none()
    }

    /// Remembers, for the status, a stream that the browser serves.
    pub(super) fn note_direct(&self, url: &str, reason: &'static str) {
        let url = redact(url);
        let since = self.direct.take(|known| known.url == url).map_or(self.now(), |known| known.since);
        let mode = Mode::Direct.name();
        self.direct.put(KeyStatus { url, mode, since, not_shared: Some(reason), ..KeyStatus::default() });
    }

    fn status(&self) -> JsValue {
        let (state, reason) = match &*self.state.borrow() {
            State::Unavailable(reason) => ("unavailable", Some(reason.clone())),
            State::Disabled => ("disabled", None),
            State::Starting | State::On => (if self.is_updating() { "updating" } else { "on" }, None),
        };
        let mut keys = self.engine.borrow().status();
        keys.extend(self.direct.to_vec());
        object(&[
            ("state", state.into()),
            ("reason", reason.into()),
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("upstreams", self.fetches.borrow().len().into()),
            ("memoryBytes", get(&wasm_bindgen::memory().unchecked_into::<Memory>().buffer(), "byteLength")),
            ("keys", array(keys.into_iter().map(|key| self.key_status(key)))),
        ])
    }

    fn key_status(&self, key: KeyStatus) -> JsValue {
        object(&[
            ("url", key.url.into()),
            ("mode", key.mode.into()),
            ("credentials", key.credentials.into()),
            ("headers", array(key.headers)),
            ("tabs", key.tabs.into()),
            ("upstreams", key.upstreams.into()),
            ("ageSeconds", (((self.now() - key.since) / 1000) as u32).into()),
            ("notShared", key.not_shared.into()),
        ])
    }
}
