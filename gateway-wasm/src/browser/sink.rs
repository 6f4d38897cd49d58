//! A tab's response, from the promise of it to its end.

use std::cell::Cell;
use std::rc::Rc;

use js_sys::{Function, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;
use web_sys::{ByteLengthQueuingStrategy, ReadableStream, ReadableStreamDefaultController, Response};

use super::Shell;
use super::intercept::redirect;
use super::js::{self, object};
use crate::engine::{Finish, Head, Resume, primer};
use crate::mark::Mark;

/// An error discards what a stream has queued, so the reader gets this long to collect it.
const ERROR_DELAY: u32 = 50;

pub struct Sink {
    address: String,
    mark: Option<String>,
    /// The cursor came from the page script, and the `EventSource` itself has yet to be given it.
    pub reader_lacks_cursor: bool,
    response: Promise,
    resolve: Function,
    controller: Option<ReadableStreamDefaultController>,
}

impl Sink {
    pub fn new(address: &str, mark: Option<&str>) -> Self {
        let (response, resolve, _) = js::deferred();
        let mark = mark.map(Into::into);
        Self { address: address.into(), mark, reader_lacks_cursor: false, response, resolve, controller: None }
    }

    /// The promise of the `Response`. It also serves as this sink's identity.
    pub fn response(&self) -> Promise {
        self.response.clone()
    }

    pub fn open(&mut self, head: &Head, on_cancel: &JsValue) -> Result<(), JsValue> {
        let started = Rc::new(Cell::new(None));
        let slot = started.clone();
        let start =
            Closure::<dyn Fn(ReadableStreamDefaultController)>::new(move |controller| slot.set(Some(controller)));
        let source = object(&[("start", start.as_ref().clone()), ("cancel", on_cancel.clone())]);
        let strategy = ByteLengthQueuingStrategy::new(&object(&[("highWaterMark", 0.into())]))?;
        let body = ReadableStream::new_with_underlying_source_and_strategy(&source, strategy.unchecked_ref())?;
        self.controller = started.take();
        self.reader_lacks_cursor = false;
        let init = object(&[("statusText", (&head.status_text).into()), ("headers", js::write_headers(&head.headers))]);
        self.answer(&Response::new_with_opt_readable_stream_and_init(Some(&body), &init)?.into())
    }

    /// Returns how many earlier bytes the tab had yet to take.
    pub fn write(&self, bytes: &[u8]) -> Result<usize, JsValue> {
        let controller = self.controller.as_ref().ok_or("the response is not open")?;
        let behind = -controller.desired_size().unwrap_or_default();
        controller.enqueue_with_chunk(&Uint8Array::from(bytes))?;
        Ok(behind as usize)
    }

    pub fn answer(&self, response: &JsValue) -> Result<(), JsValue> {
        self.resolve.call1(&JsValue::UNDEFINED, response).map(drop)
    }

    async fn end(&self, finish: Finish) -> Result<(), JsValue> {
        match (finish, &self.controller) {
            (Finish::Close, Some(controller)) => controller.close(),
            (_, Some(controller)) => {
                js::sleep(ERROR_DELAY).await;
                controller.error_with_e(&js_sys::TypeError::new("network error"));
                Ok(())
            }
            (Finish::Answer { status, headers, body }, None) => {
                let init = object(&[("status", status.into()), ("headers", js::write_headers(&headers))]);
                self.answer(&Response::new_with_opt_str_and_init(Some(&body), &init)?.into())
            }
            (Finish::Native, None) => self.answer(&redirect(&Mark::Native.on(&self.address))?),
            (_, None) => self.answer(&Response::error()),
        }
    }
}

impl Shell {
    /// Stores the stream's cursor, and only then lets its reader see the end and reconnect.
    pub(super) fn finish(self: &Rc<Self>, mut sink: Sink, mut finish: Finish, resume: Resume) {
        if finish == Finish::Native && sink.reader_lacks_cursor {
            // The browser can take over only with the cursor in hand, so that waits for its next request.
            sink.open(&Head::minimal(), &JsValue::UNDEFINED).and_then(|()| sink.write(&primer(&resume.cursor))).ok();
            finish = Finish::Close;
        }
        if sink.controller.is_none() {
            sink.mark.iter().for_each(|mark| self.refused_marks.put(mark.clone()));
        }
        if finish == Finish::Relay {
            let copy = self.refusal.borrow().as_ref().and_then(|response| response.clone().ok());
            sink.answer(&copy.unwrap_or_else(Response::error)).ok();
            return;
        }
        let shell = self.clone();
        let must_save = !self.is_firefox && !sink.reader_lacks_cursor && finish != Finish::Native;
        spawn_local(async move {
            if let Some(mark) = sink.mark.as_ref().filter(|_| must_save)
                && let Err(error) = async { shell.store()?.save(mark, &resume).await }.await
            {
                shell.step_aside(&error);
            }
            if sink.end(finish).await.is_err() {
                sink.answer(&Response::error()).ok();
            }
        });
    }
}
