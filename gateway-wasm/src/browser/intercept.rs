//! Decides what becomes of a page's request, and finds its cursor.

use std::rc::Rc;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};
use web_sys::Response;

use super::js::{self, from_byte_string, text};
use super::sink::Sink;
use super::store::new_mark_id;
use super::{Shell, State};
use crate::config::{Mode, Policy};
use crate::engine::{DRAIN_RETRY, Finish, Head, Join, Resume};
use crate::mark::Mark;
use crate::request::Request;

pub enum Decision {
    NotAStream,
    /// The browser is to send it, untouched by any other listener.
    Leave,
    Respond(Promise),
}

impl Shell {
    /// Cannot wait for anything: a worker must say at once whether it will respond.
    pub fn intercept(self: &Rc<Self>, original: &web_sys::Request, client: String) -> Decision {
        if original.method() != "GET" || !text(original, "destination").is_empty() {
            return Decision::NotAStream;
        }
        let url = original.url();
        let accept = original.headers().get("accept").ok().flatten().unwrap_or_default();
        let Some(policy) = self.config.policy(&url, &accept) else { return Decision::NotAStream };
        let (address, mark) = Mark::split(&url);
        if policy.mode == Mode::Direct {
            self.note_direct(address, "a rule leaves it to the browser");
        }
        let is_off = matches!(*self.state.borrow(), State::Disabled | State::Unavailable(_));
        let can_wait_for_update = text(original, "cache") == "no-store";
        if is_off
            || policy.mode == Mode::Direct
            || mark == Some(Mark::Native)
            || self.is_updating() && !can_wait_for_update
        {
            // The browser is about to move this stream past its stored cursor.
            if let (Some(id), Ok(store)) = (mark.and_then(Mark::id), self.store()) {
                store.forget(id).ok();
            }
            return Decision::Leave;
        }
        let (shell, original) = (self.clone(), Clone::clone(original));
        Decision::Respond(future_to_promise(async move { shell.respond(original, policy, client).await }))
    }

    async fn respond(
        self: Rc<Self>,
        original: web_sys::Request,
        policy: Policy,
        client: String,
    ) -> Result<JsValue, JsValue> {
        let url = original.url();
        let (address, mark) = Mark::split(&url);
        let request = self.read_request(&original, address);
        let can_redirect = request.redirect == "follow";
        JsFuture::from(self.started.clone()).await?;
        if !matches!(*self.state.borrow(), State::On) {
            // Too late to leave it alone. But a redirect brings it here again, with the header that we cannot see.
            return if can_redirect { redirect(&url) } else { Ok(js::scope().fetch_with_request(&original).into()) };
        }

        let header = original.headers().get("last-event-id")?;
        let is_hidden = !self.is_firefox && request.like_event_source && header.is_none();
        let stored = match mark.and_then(Mark::id).filter(|_| is_hidden) {
            Some(id) if self.new_marks.take(|new| new == id).is_some() => Some(Resume::default()),
            Some(id) => match async { self.store()?.take(id).await }.await {
                Ok(stored) => stored,
                Err(error) => {
                    self.step_aside(&error);
                    return redirect(&url);
                }
            },
            None => None,
        };
        let mut sink = Sink::new(address, mark.and_then(Mark::id));
        let resume = match (header, stored, mark) {
            (Some(header), ..) => Resume { cursor: from_byte_string(&header), retry: None },
            (_, Some(stored), _) => stored,
            (_, _, Some(Mark::Page { cursor, .. })) => {
                sink.reader_lacks_cursor = !cursor.is_empty();
                Resume { cursor: String::from(js_sys::decode_uri_component(cursor)?).into_bytes(), retry: None }
            }
            (_, _, Some(_)) => {
                self.note_direct(address, "only the browser knows its cursor");
                return redirect(&Mark::Native.on(address));
            }
            (_, _, None) if is_hidden && can_redirect => {
                let id = new_mark_id();
                let marked = Mark::Worker { id: &id }.on(address);
                self.new_marks.put(id);
                return redirect(&marked);
            }
            (_, _, None) => Resume::default(),
        };

        let response = sink.response();
        if self.is_updating() {
            // An open response would keep the next worker waiting, so this one ends at once and the reader asks again.
            sink.open(&Head::minimal(), &JsValue::UNDEFINED)?;
            sink.write(
                if resume.retry.is_some() { format!("retry: {DRAIN_RETRY}\n") } else { ":\n".into() }.as_bytes(),
            )?;
            self.finish(sink, Finish::Close, resume);
        } else {
            let scripted = matches!(mark, Some(Mark::Page { .. }));
            let tab = self.engine.borrow_mut().join(self.now(), Join { request, policy, client, resume, scripted });
            self.sinks.borrow_mut().push((tab, sink));
            self.act();
        }
        Ok(response.into())
    }

    fn read_request(&self, original: &web_sys::Request, address: &str) -> Request {
        let mut headers = js::read_headers(&original.headers());
        // The browser adds its own again, and as ours they would cost a preflight.
        headers
            .retain(|(name, value)| name != "last-event-id" && !name.starts_with("sec-") && *value != self.user_agent);
        Request {
            url: address.into(),
            headers,
            credentials: text(original, "credentials"),
            mode: text(original, "mode"),
            redirect: text(original, "redirect"),
            referrer: text(original, "referrer"),
            referrer_policy: text(original, "referrerPolicy"),
            same_origin: Request::origin_of(address) == js::scope().origin(),
            like_event_source: text(original, "cache") == "no-store",
        }
    }
}

pub fn redirect(url: &str) -> Result<JsValue, JsValue> {
    Response::redirect_with_status(url, 307).map(Into::into)
}
