//! A node's connections to Redis, shared by all of its apps.
//!
//! [`Redis`] finds the primaries and keeps a [`Session`] with each. A [`Keyspace`] is a set of keys that live on one
//! primary, and sends commands to whichever that is now. Nothing is ever retried here: only the caller knows whether a
//! command may run twice.

mod config;
mod discovery;
mod fence;
mod keyspace;
mod lease;
mod monitor;
mod server;
mod session;
mod subscriptions;
mod supervisor;

use std::{io, sync::Arc, time::Duration};

pub use config::Config;
pub use fence::FAILOVER_OVERLAP;
pub use keyspace::{Keyspace, Listener, Notification};
pub use lease::Lease;
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult, aio::MultiplexedConnection};
pub use server::Server;
pub use session::Session;
pub use subscriptions::Subscription;
use supervisor::{Primaries, Supervisor};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How long Redis may take to accept a connection, or to answer a command.
pub const TIMEOUT: Duration = Duration::from_secs(4);
/// How often a node checks each connection, and asks who the primaries are.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Cheap to clone. The connections close with the last clone.
#[derive(Clone)]
pub struct Redis {
    prefix: Arc<str>,
    primaries: watch::Receiver<Primaries>,
    _supervisor: Arc<AbortOnDropHandle<()>>,
}

impl Redis {
    /// Connects in the background, and again after every fault. Fails only for what [`Config::check`] refuses.
    pub fn start(url: &str, config: &Config) -> anyhow::Result<Self> {
        let (supervisor, primaries) = Supervisor::new(config.discovery(url)?, config.clone());
        let supervisor = AbortOnDropHandle::new(tokio::spawn(supervisor.run()));
        Ok(Self { prefix: config.prefix.as_str().into(), primaries, _supervisor: supervisor.into() })
    }

    /// The keys that start with `PREFIX{name}:`. An app's keyspace is named by its id.
    pub fn keyspace(&self, name: &str) -> Keyspace {
        Keyspace::new(self.clone(), format!("{}{{{name}}}:", self.prefix))
    }
}

async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// An error that reads as `reason` and nothing more.
fn unusable(reason: impl Into<String>) -> RedisError {
    io::Error::other(reason.into()).into()
}

/// Limits the calls for which the `redis` crate has no timeout of its own.
async fn in_time<T>(call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    tokio::time::timeout(TIMEOUT, call).await.unwrap_or_else(|_| Err(unusable("timed out")))
}
