//! What one app's tasks and routes share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Config,
    directory::Directory,
    dispatch,
    endpoint::Endpoint,
    error::Result,
    intake::{self, Intake},
    message::{Message, Signer},
    metrics::{AppMetrics, Metrics},
    outbox::{Attempt, Delivery, Outbox, Outcome},
    sender::Sender,
    time::{Clock, Time},
};

/// What all apps have in common.
#[derive(Clone)]
pub struct Context {
    pub config: Config,
    pub clock: Clock,
    pub sender: Arc<dyn Sender>,
    pub metrics: Metrics,
    pub stopping: CancellationToken,
}

pub struct App {
    pub config: Config,
    pub signer: Signer,
    pub outbox: Box<dyn Outbox>,
    pub directory: Directory,
    pub intake: Intake,
    pub metrics: AppMetrics,
    pub stopping: CancellationToken,
    /// Wakes the dispatcher when an endpoint was created, edited or deleted.
    pub endpoints_changed: Notify,
    /// Wakes the courier of each endpoint that this node delivers to.
    pub bells: Mutex<HashMap<String, Arc<Notify>>>,
    clock: Clock,
    sender: Arc<dyn Sender>,
}

impl App {
    pub async fn start(
        context: Context,
        signer: Signer,
        outbox: Box<dyn Outbox>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>> {
        let (intake, observed) = Intake::new();
        let app = Arc::new(Self {
            metrics: context.metrics.of(&signer.app_id),
            config: context.config,
            signer,
            outbox,
            directory: Directory::default(),
            intake,
            stopping: context.stopping,
            endpoints_changed: Notify::new(),
            bells: Mutex::default(),
            clock: context.clock,
            sender: context.sender,
        });
        intake::dismiss_occupants(&app).await?;
        tasks.spawn(intake::run(app.clone(), observed));
        tasks.spawn(dispatch::run(app.clone()));
        Ok(app)
    }

    pub fn id(&self) -> &str {
        &self.signer.app_id
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub async fn endpoints(&self) -> Result<Arc<[Endpoint]>> {
        self.directory.load(&*self.outbox).await
    }

    pub async fn endpoint(&self, id: &str) -> Result<Option<Endpoint>> {
        Ok(self.endpoints().await?.iter().find(|endpoint| endpoint.id == id).cloned())
    }

    /// False if the app has all the endpoints that it may.
    pub async fn create(&self, endpoint: &Endpoint) -> Result<bool> {
        self.changing(&endpoint.id, self.outbox.save(endpoint)).await
    }

    /// Applies `edit` to the endpoint's latest revision. `None` if there is no such endpoint.
    pub async fn edit(&self, id: &str, mut edit: impl FnMut(&mut Endpoint)) -> Result<Option<Endpoint>> {
        while let Some(mut endpoint) = self.endpoint(id).await? {
            edit(&mut endpoint);
            endpoint.revision += 1;
            if self.changing(id, self.outbox.save(&endpoint)).await? {
                return Ok(Some(endpoint));
            }
        }
        Ok(None)
    }

    pub async fn delete(&self, id: &str) -> Result<bool> {
        self.changing(id, self.outbox.remove(id)).await
    }

    async fn changing(&self, id: &str, write: impl Future<Output = Result<bool>>) -> Result<bool> {
        let written = write.await;
        self.directory.forget().await;
        self.endpoints_changed.notify_one();
        self.wake(id);
        written
    }

    pub fn wake(&self, endpoint: &str) {
        if let Some(bell) = self.bells.lock().get(endpoint) {
            bell.notify_one();
        }
    }

    /// Sends a delivery once. The outcome is `Delivered` or `Failed`: whether to retry is the caller's decision.
    pub async fn attempt(&self, endpoint: &Endpoint, delivery: &Delivery, timeout: Duration) -> Attempt {
        let time = self.now();
        let message = Message::new(delivery, endpoint, &self.signer, time);
        let (status, response, error) = match self.sender.send(endpoint.url.clone(), message, timeout).await {
            Ok(response) => (Some(response.status), response.excerpt, refusal(response.status)),
            Err(error) => (None, String::new(), Some(error)),
        };
        Attempt {
            id: delivery.id.clone(),
            r#type: delivery.first().name.clone(),
            events: delivery.events.len(),
            attempt: delivery.attempts + 1,
            time,
            outcome: if error.is_none() { Outcome::Delivered } else { Outcome::Failed },
            status,
            error,
            response,
            duration_ms: self.now().since(time).as_millis() as u64,
            next_attempt_at: None,
        }
    }
}

fn refusal(status: u16) -> Option<String> {
    match status {
        200..300 => None,
        300..400 => Some(format!("answered {status}, and redirects are not followed")),
        _ => Some(format!("answered {status}")),
    }
}
