//! The `[webhooks]` table.

use std::time::Duration;

use serde::Deserialize;
use tabwire_common::config::{DAY_SECONDS, in_range};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Permits plain HTTP, and addresses that are not public.
    pub allow_private_targets: bool,
    /// The wait after each failed attempt. A delivery that fails once more than this is long is given up.
    pub retry_seconds: Vec<f64>,
    /// The time that one attempt may take, from the DNS query to the reply.
    pub timeout_seconds: f64,
    /// Endpoints per app.
    pub max_endpoints: usize,
    /// Events that may wait for one endpoint.
    pub max_backlog: u32,
    /// The size of one app's outbox. The default depends on where it is kept.
    pub max_bytes: Option<u64>,
    /// Attempts kept in one endpoint's log.
    pub log_entries: u32,
    /// How long attempts and finished deliveries are kept.
    pub log_seconds: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow_private_targets: false,
            retry_seconds: vec![60.0, 300.0, 1800.0, 7200.0, 21600.0],
            timeout_seconds: 15.0,
            max_endpoints: 100,
            max_backlog: 100_000,
            max_bytes: None,
            log_entries: 10_000,
            log_seconds: 7 * DAY_SECONDS,
        }
    }
}

impl Config {
    /// Names the first key that is out of range.
    pub fn validate(&self) -> Result<(), String> {
        in_range("webhooks.retry_seconds' length", self.retry_seconds.len(), 0..=100)?;
        for &wait in &self.retry_seconds {
            in_range("webhooks.retry_seconds", wait, 0.0..=(7 * DAY_SECONDS) as f64)?;
        }
        in_range("webhooks.timeout_seconds", self.timeout_seconds, 0.1..=120.0)?;
        in_range("webhooks.max_endpoints", self.max_endpoints, 1..=1000)?;
        in_range("webhooks.max_backlog", self.max_backlog, 1..=100_000_000)?;
        if let Some(max_bytes) = self.max_bytes {
            in_range("webhooks.max_bytes", max_bytes, 1 << 16..=1 << 40)?;
        }
        in_range("webhooks.log_entries", self.log_entries, 1..=10_000_000)?;
        in_range("webhooks.log_seconds", self.log_seconds, 1..=365 * DAY_SECONDS)
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout_seconds)
    }

    /// The wait after a delivery's `attempt`th failure, give or take a tenth so that retries spread out.
    pub(crate) fn retry_after(&self, attempt: u32) -> Option<Duration> {
        let seconds = self.retry_seconds.get(attempt as usize - 1)?;
        Some(Duration::from_secs_f64(seconds * rand::random_range(0.9..=1.1)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_out_of_range_is_named() {
        assert_eq!(Config::default().validate(), Ok(()));
        for (key, value) in [
            ("retry_seconds", json!([60, -1])),
            ("timeout_seconds", json!(0)),
            ("max_endpoints", json!(0)),
            ("max_backlog", json!(0)),
            ("max_bytes", json!(1000)),
            ("log_entries", json!(0)),
            ("log_seconds", json!(u64::MAX)),
        ] {
            let config: Config = serde_json::from_value(json!({ key: value })).unwrap();
            assert!(config.validate().unwrap_err().starts_with(&format!("webhooks.{key} is ")));
        }
        assert!(Config { timeout_seconds: f64::NAN, ..Config::default() }.validate().is_err());
    }
}
