//! A running app on SQLite whose receivers are scripted, for tests under a paused clock.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tabwire_common::clock::{Clock, Time};
use url::Url;

use super::{START, account, endpoint, engines::Engine, published};
use crate::{
    Account, AppWebhooks, Config, Kind, Notice, Published,
    app::Context,
    http::sender::{Message, Response, Sender},
    metrics::AppMetrics,
    queue::{Queues, Store},
    webhook::endpoint::{Endpoint, Format},
};

/// In place of a status: the receiver never answers.
pub const SILENCE: u16 = 0;

pub struct Rig {
    pub app: AppWebhooks,
    context: Context,
    receivers: Arc<Receivers>,
    engine: Engine,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub time: Time,
    pub headers: HashMap<String, String>,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Rig {
    pub async fn new(config: Config) -> Self {
        Self::of(account(), config).await
    }

    pub async fn of(account: Account, config: Config) -> Self {
        Self::on(Engine::sqlite(), START, account, config).await
    }

    pub async fn on(engine: Engine, start: Time, account: Account, config: Config) -> Self {
        let clock = Clock::starting_at(start);
        let receivers = Arc::new(Receivers { clock, by_id: Mutex::default() });
        let store = engine.open("1", &config);
        let context = Context { config: config.into(), clock, sender: receivers.clone(), metrics: Default::default() };
        let app = AppWebhooks::start(context.clone(), account, store).await.unwrap();
        Self { app, context, receivers, engine }
    }

    /// Ends the app's tasks wherever they are, and starts another on the same folder.
    pub async fn crash(&mut self) {
        let mut tasks = std::mem::take(&mut *self.app.tasks.lock());
        tasks.shutdown().await;
        let account = Account::clone(&self.app.endpoints.account.load());
        let store = self.engine.open("1", &self.queues().config());
        self.app = AppWebhooks::start(self.context.clone(), account, store).await.unwrap();
    }

    pub fn queues(&self) -> &Queues {
        &self.app.endpoints.queues
    }

    pub fn store(&self) -> &dyn Store {
        &*self.queues().store
    }

    pub fn metrics(&self) -> &AppMetrics {
        &self.app.endpoints.metrics
    }

    pub fn now(&self) -> Time {
        self.queues().now()
    }

    pub async fn edit(&self, id: &str, edit: impl FnMut(&mut Endpoint)) {
        self.app.endpoints.directory.edit(id, edit).await.unwrap().unwrap();
    }

    /// Runs SQL behind the app's back.
    pub async fn tamper(&self, statement: &'static str) {
        self.engine.files().file("1").run(move |sql| Ok(sql.0.execute_batch(statement)?)).await.unwrap();
    }

    /// Adds an endpoint that wants everything.
    pub async fn add(&self, id: &str, format: Format, status: u16) {
        self.add_endpoint(endpoint(id, format), status).await;
    }

    pub async fn add_endpoint(&self, endpoint: Endpoint, status: u16) {
        self.answer(&endpoint.id, status);
        assert!(self.app.endpoints.directory.save(&endpoint).await.unwrap());
    }

    pub fn answer(&self, id: &str, status: u16) {
        self.receivers.by_id.lock().entry(id.into()).or_default().status = status;
    }

    pub fn ask_to_wait(&self, id: &str, seconds: u64) {
        self.receivers.by_id.lock().get_mut(id).unwrap().retry_after = Some(Duration::from_secs(seconds));
    }

    pub fn event(&self, channel: &str, name: &str) -> Published {
        published(self.now().sequence(), channel, name, "{}")
    }

    fn notice(&self, channel: &str, kind: Kind) -> Notice {
        Notice { sequence: self.now().sequence(), channel: channel.into(), kind }
    }

    pub fn observe(&self, channel: &str, kind: Kind) {
        self.app.observe(self.notice(channel, kind));
    }

    pub async fn publish(&self, channel: &str, name: &str) {
        self.app.record(vec![self.event(channel, name)]).await.unwrap();
    }

    pub fn requests(&self, id: &str) -> Vec<Request> {
        self.receivers.by_id.lock().get(id).map(|receiver| receiver.requests.clone()).unwrap_or_default()
    }

    /// Each event that was sent, as `type channel`.
    pub fn events(&self, id: &str) -> Vec<String> {
        let line = |name: &Value, channel: &Value| format!("{} {}", text(name), text(channel)).trim_end().to_owned();
        let lines = |Request { body, .. }| match body["events"].as_array() {
            Some(batch) => batch.iter().map(|event| line(&event["name"], &event["channel"])).collect(),
            None => vec![line(&body["type"], &body["channel"])],
        };
        self.requests(id).into_iter().flat_map(lines).collect()
    }

    pub async fn endpoint(&self, id: &str) -> Endpoint {
        self.app.endpoints.directory.get(id).await.unwrap().unwrap()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Lets the paused clock run. Everything that was ready has happened by the time this returns.
pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

struct Receivers {
    clock: Clock,
    by_id: Mutex<HashMap<String, Receiver>>,
}

#[derive(Default)]
struct Receiver {
    status: u16,
    retry_after: Option<Duration>,
    requests: Vec<Request>,
}

impl Sender for Receivers {
    fn send(&self, url: Url, message: Message, timeout: Duration) -> BoxFuture<'_, Result<Response, String>> {
        let mut by_id = self.by_id.lock();
        let receiver = by_id.entry(url.path()[1..].into()).or_insert(Receiver { status: 201, ..Receiver::default() });
        let (headers, body) =
            (message.headers.into_iter().collect(), serde_json::from_slice(&message.body).unwrap_or_default());
        receiver.requests.push(Request { time: self.clock.now(), headers, body });
        let Receiver { status, retry_after, .. } = *receiver;
        Box::pin(async move {
            if status == SILENCE {
                tokio::time::sleep(timeout).await;
                return Err("no response".into());
            }
            Ok(Response { status, excerpt: String::new(), retry_after })
        })
    }
}
