//! One node: its apps, and what they share.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::{join_all, try_join_all};
use prometheus_client::registry::Registry;
use tabwire_webhooks::Webhooks;
use tokio::time::timeout;

use crate::{
    app::{App, Node},
    config::Config,
    ids::NodeId,
    log::{DataDir, Storage},
    metrics::Metrics,
    refusal::{Cause, Result},
    transport::{Outside, Pool},
};

pub struct Bridge {
    pub apps: Vec<Arc<App>>,
    pub registry: Registry,
    pub refused: Arc<Pool>,
    node: Node,
}

impl Bridge {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let mut registry = Registry::default();
        let metrics = Metrics::register(&mut registry);
        let storage = match &config.redis_url {
            Some(url) => Storage::Redis(redis::Client::open(url.expose())?.into()),
            None => Storage::Folder(DataDir::lock(&config.data_dir)?),
        };
        let outbox = match &storage {
            Storage::Redis(client) => tabwire_webhooks::Storage::Redis(*client.clone()),
            Storage::Folder(dir) => tabwire_webhooks::Storage::Folder(dir.path().into()),
        };
        let signers = config.apps.iter().map(|app| tabwire_webhooks::Signer {
            app_id: app.id.clone(),
            key: app.key.clone(),
            secret: app.secret.expose().into(),
        });
        let webhooks = Webhooks::start(config.webhooks.clone(), outbox, signers.collect(), &mut registry).await;
        let webhooks = webhooks.context("cannot start webhooks")?;
        let outside = Outside::start(config.limits, metrics.clone());
        let node = Node { id: NodeId(rand::random()), config, storage, webhooks, outside, metrics };
        let apps = try_join_all(node.config.apps.iter().map(|app| App::start(app.clone(), &node))).await?;
        Ok(Self { apps, registry, refused: Pool::refused(&node.outside), node })
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    pub fn app_with_id(&self, id: &str) -> Result<&Arc<App>> {
        let found = self.apps.iter().find(|app| app.config.id == id);
        found.ok_or_else(|| Cause::NotFound.because(format!("no app has the id {id:?}")))
    }

    pub fn app_with_key(&self, key: &str) -> Result<&Arc<App>> {
        let found = self.apps.iter().find(|app| app.config.key == key);
        found.ok_or_else(|| Cause::NotFound.because(format!("no app has the key {key:?}")))
    }

    pub fn ready(&self) -> Result<()> {
        self.apps.iter().try_for_each(|app| {
            app.ready().map_err(|refusal| refusal.cause.because(format!("app {}: {refusal}", app.config.id)))
        })
    }

    /// Sends every client away, waits for them and for `requests`, and closes storage: under 5 s whatever they do.
    pub async fn shut_down(&self, requests: impl Future<Output = ()>) {
        self.apps.iter().for_each(|app| app.send_clients_away());
        timeout(Duration::from_millis(1500), async { tokio::join!(requests, self.node.outside.emptied()) }).await.ok();
        let histories = join_all(self.apps.iter().map(|app| app.log.close()));
        timeout(Duration::from_millis(2500), async { tokio::join!(histories, self.node.webhooks.shutdown()) })
            .await
            .ok();
    }
}
