//! A stream's place on the link, and the body that the page reads from it.

use std::cell::Cell;
use std::rc::Rc;

use js_sys::{TypeError, Uint8Array};
use tabwire_protocol::proxy_link::{Ending, Read, Receiver, StreamId};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{AbortSignal, ReadableStream, ReadableStreamDefaultController};

use super::link::Link;
use crate::browser::js;

/// Dropping it closes the stream, and so does its request's signal.
pub struct Stream {
    pub link: Rc<Link>,
    pub id: StreamId,
    pub signal: AbortSignal,
    close: Closure<dyn Fn()>,
}

impl Stream {
    pub fn open(link: Rc<Link>, signal: AbortSignal) -> Self {
        let id = link.change(Receiver::open);
        let closed = link.clone();
        let close = Closure::<dyn Fn()>::new(move || closed.change(|receiver| receiver.close(id)));
        signal.set_onabort(Some(close.as_ref().unchecked_ref()));
        Self { link, id, signal, close }
    }

    /// The body takes bytes from the link only as it is read. That is what lets a slow page hold its app back.
    pub fn into_body(self) -> Result<ReadableStream, JsValue> {
        let is_wanted = Rc::new(Cell::new(false));
        let (link, asked) = (self.link.clone(), is_wanted.clone());
        let pull = Closure::<dyn Fn()>::new(move || {
            asked.set(true);
            link.wake();
        });
        let (started, start, _) = js::deferred();
        let source =
            [("start", start.into()), ("pull", pull.as_ref().clone()), ("cancel", self.close.as_ref().clone())];
        let strategy = js::object(&[("highWaterMark", 0.into())]);
        let body = ReadableStream::new_with_underlying_source_and_strategy(&js::object(&source), &strategy)?;
        spawn_local(async move {
            if let Ok(controller) = JsFuture::from(started).await {
                self.feed(controller.unchecked_ref(), &is_wanted).await.ok();
            }
            drop(pull);
        });
        Ok(body)
    }

    async fn feed(&self, body: &ReadableStreamDefaultController, is_wanted: &Cell<bool>) -> Result<(), JsValue> {
        let id = self.id;
        loop {
            self.link.until(&|receiver| !receiver.is_open(id) || is_wanted.get() && receiver.is_readable(id)).await;
            is_wanted.set(false);
            match self.link.read_stream(id) {
                Read::Data(bytes) => body.enqueue_with_chunk(&Uint8Array::from(bytes.as_slice()))?,
                Read::Nothing => {}
                Read::End(Ending::Complete) => return body.close(),
                Read::End(Ending::Broken) => {
                    body.error_with_e(&network_error());
                    return Ok(());
                }
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.signal.set_onabort(None);
        self.link.change(|receiver| receiver.close(self.id));
    }
}

/// What `fetch` throws when a connection fails.
pub fn network_error() -> JsValue {
    TypeError::new("network error").into()
}
