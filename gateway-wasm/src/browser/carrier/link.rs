//! One link: its connection, its acknowledgements and its clock.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use js_sys::{JSON, Uint8Array};
use tabwire_protocol::proxy_link::{
    Ack, Answer, Failure, MEDIA_TYPE, PATH, Phase, Read, Receiver, Recovery, StreamId, header,
};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{AbortController, AbortSignal, ReadableStreamDefaultReader, Response};

use super::exchange::answer_of;
use crate::browser::js;

/// How long a proxy that was absent is left in peace.
const REST_MS: u32 = 5_000;

const ACK_TIMEOUT_MS: u32 = 5_000;
const ACK_RETRY_MS: u32 = 500;

pub struct Link {
    pub id: String,
    receiver: RefCell<Receiver>,
    recovery: RefCell<Recovery>,
    connection: RefCell<Option<AbortController>>,
    /// Counts the connections and attempts that have ended.
    failures: Cell<u32>,
    is_acknowledging: Cell<bool>,
    has_rested: Cell<bool>,
    waiters: RefCell<Vec<Waker>>,
}

impl Link {
    pub fn start(resume_seconds: u32) -> Rc<Self> {
        let link = Rc::new(Self {
            id: new_id(),
            receiver: RefCell::default(),
            recovery: RefCell::new(Recovery::new(resume_seconds)),
            connection: RefCell::default(),
            failures: Cell::new(0),
            is_acknowledging: Cell::new(false),
            has_rested: Cell::new(false),
            waiters: RefCell::default(),
        });
        spawn_local(link.clone().stay_connected());
        spawn_local(link.clone().keep_time());
        link
    }

    pub fn phase(&self) -> Phase {
        self.recovery.borrow().phase()
    }

    pub fn has_opened(&self) -> bool {
        self.recovery.borrow().has_opened()
    }

    /// Whether a new link may take its place.
    pub fn is_spent(&self) -> bool {
        self.phase() == Phase::Closed || self.has_rested.get()
    }

    pub fn streams(&self) -> usize {
        self.receiver.borrow().streams()
    }

    /// Waits until the link is open, or one attempt at that has failed. So a request is not kept through an outage.
    pub async fn wait_for_attempt(&self) -> Phase {
        let failures = self.failures.get();
        self.recovery.borrow_mut().hurry();
        self.wake();
        self.until(&|_| self.phase() != Phase::Connecting || self.failures.get() > failures).await;
        self.phase()
    }

    /// Changes the streams, acknowledges that if need be, and wakes whoever waits.
    pub fn change<T>(self: &Rc<Self>, apply: impl FnOnce(&mut Receiver) -> T) -> T {
        let result = apply(&mut self.receiver.borrow_mut());
        self.acknowledge();
        self.wake();
        result
    }

    pub fn read_stream(self: &Rc<Self>, id: StreamId) -> Read {
        let read = self.receiver.borrow_mut().read(id);
        self.acknowledge();
        read
    }

    pub async fn until(&self, is_met: &dyn Fn(&Receiver) -> bool) {
        poll_fn(|context| {
            if is_met(&self.receiver.borrow()) {
                return Poll::Ready(());
            }
            self.waiters.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub fn wake(&self) {
        self.waiters.take().into_iter().for_each(Waker::wake);
    }

    /// Makes one of the link's own requests. It is a POST if it has a body.
    pub async fn request(&self, more: &[[&str; 2]], body: JsValue, signal: &AbortSignal) -> Result<Response, JsValue> {
        let headers = [[header::LINK, &self.id]].into_iter().chain(more.iter().copied()).map(js::array);
        let init = js::object(&[
            ("method", if body.is_undefined() { "GET" } else { "POST" }.into()),
            ("headers", js::array(headers)),
            ("body", body),
            ("cache", "no-store".into()),
            ("redirect", "manual".into()),
            ("signal", signal.into()),
        ]);
        Ok(JsFuture::from(js::scope().fetch_with_str_and_init(PATH, &init)).await?.unchecked_into())
    }

    fn is_over(&self) -> bool {
        self.recovery.borrow().is_over()
    }

    async fn stay_connected(self: Rc<Self>) {
        while !self.is_over() {
            let connection = AbortController::new().expect("an AbortController takes no arguments");
            let signal = connection.signal();
            self.connection.replace(Some(connection));
            let failure = self.read(&signal).await.unwrap_or(Failure::Network);
            self.drop_connection();
            self.recovery.borrow_mut().fail(failure);
            self.failures.update(|count| count + 1);
            self.wake();
            self.until(&|_| self.phase() != Phase::Waiting).await;
        }
        self.change(Receiver::break_all);
        js::sleep(REST_MS).await;
        self.has_rested.set(true);
    }

    /// Reads one connection to its end.
    async fn read(self: &Rc<Self>, signal: &AbortSignal) -> Result<Failure, JsValue> {
        let received = self.receiver.borrow_mut().connect().to_string();
        let headers = [["accept", MEDIA_TYPE], [header::RECEIVED, &received]];
        let headers = if self.has_opened() { &headers } else { &headers[..1] };
        let response = self.request(headers, JsValue::UNDEFINED, signal).await?;
        let body = match (answer_of(&response), response.body()) {
            (Some(Answer::Link), Some(body)) => body,
            (Some(_), _) => return Ok(Failure::Refused),
            // A balancer's words for "try again".
            (None, _) if matches!(response.status(), 503 | 504) && self.has_opened() => return Ok(Failure::Network),
            (None, _) => return Ok(Failure::NoProxy),
        };
        let reader: ReadableStreamDefaultReader = body.get_reader().unchecked_into();
        while let Ok(chunk) = js::get(&JsFuture::from(reader.read()).await?, "value").dyn_into::<Uint8Array>() {
            self.recovery.borrow_mut().hear();
            if self.change(|receiver| receiver.receive(&chunk.to_vec())).is_err() {
                return Ok(Failure::Refused);
            }
        }
        Ok(Failure::Network)
    }

    async fn keep_time(self: Rc<Self>) {
        while !self.is_over() {
            js::sleep(1000).await;
            if self.recovery.borrow_mut().tick(self.streams() > 0) {
                self.drop_connection();
            }
            self.acknowledge();
            self.wake();
        }
    }

    fn drop_connection(&self) {
        if let Some(connection) = self.connection.take() {
            connection.abort();
        }
    }

    /// One at a time, so that acknowledgements borrow one connection at most.
    fn acknowledge(self: &Rc<Self>) {
        if self.is_acknowledging.get() || self.phase() != Phase::Open {
            return;
        }
        let Some(ack) = self.receiver.borrow_mut().take_ack() else { return };
        self.is_acknowledging.set(true);
        let link = self.clone();
        spawn_local(async move {
            if link.post(&ack).await.ok().flatten() != Some(Answer::Link) {
                link.receiver.borrow_mut().ack_failed();
                js::sleep(ACK_RETRY_MS).await;
            }
            link.is_acknowledging.set(false);
            link.acknowledge();
        });
    }

    async fn post(&self, ack: &Ack) -> Result<Option<Answer>, JsValue> {
        let body = JSON::stringify(&serde_wasm_bindgen::to_value(ack)?)?;
        let headers = [["content-type", "application/json"]];
        let response = self.request(&headers, body.into(), &AbortSignal::timeout_with_u32(ACK_TIMEOUT_MS)).await?;
        Ok(answer_of(&response))
    }
}

/// 128 random bits, in hexadecimal.
fn new_id() -> String {
    let mut digits = [0; 32];
    let crypto = js::scope().crypto().expect("a service worker has crypto");
    crypto.get_random_values_with_u8_array(&mut digits).expect("32 bytes are within its quota");
    digits.iter().map(|digit| char::from(b"0123456789abcdef"[usize::from(digit % 16)])).collect()
}
