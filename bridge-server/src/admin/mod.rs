//! What operators set while the bridge runs: apps, and the switch for gateways. It is one document, which a cluster
//! shares.

mod apps;
mod store;

use std::collections::BTreeMap;

pub use apps::Credential;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use store::Store;

/// An app's keys, as its `[[apps]]` table would have them.
pub type Definition = Map<String, Value>;

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    format: u32,
    /// Rises with each change. Of two copies, the higher is the newer.
    pub revision: u64,
    pub gateways: bool,
    /// By id. A definition is kept as it was given, so a node leaves intact one that only a newer release can run.
    pub apps: BTreeMap<String, Definition>,
}

impl Default for Document {
    fn default() -> Self {
        Self { format: FORMAT, revision: 0, gateways: true, apps: BTreeMap::new() }
    }
}

impl Document {
    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        // serde's own message may quote a value, which may be a secret.
        let damaged = |error: serde_json::Error| anyhow::anyhow!("it is damaged at line {}", error.line());
        let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        anyhow::ensure!(format <= FORMAT, "it has format {format}, from a newer release; this one reads {FORMAT}");
        serde_json::from_slice(bytes).map_err(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("fixtures/format-1.json");

    #[test]
    fn format_1_opens_whole() {
        let document = Document::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(&document).unwrap(), FORMAT_1.parse::<Value>().unwrap());
        let app = apps::parse(&document.apps["shop"]).unwrap();
        assert_eq!((app.key.as_str(), app.client_events), ("shop-key", true));
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let problem = Document::parse(br#"{"format": 2, "apps": []}"#).err().unwrap().to_string();
        assert!(problem.contains("newer release"), "{problem}");
    }
}
