//! `tabwire serve`.

use clap::Args;

use super::{ConfigFile, flags};
use crate::run::{self, Welcome};

#[derive(Args)]
pub struct Options {
    /// The address to listen on
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The folder for history and webhooks
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Join a cluster. Other users can read a command line, so put a password in TABWIRE_REDIS_URL
    #[arg(long, value_name = "URL")]
    redis_url: Option<String>,
    /// RUST_LOG sets the level
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
    /// Serve the demo page, and print the first app's credentials
    #[arg(long)]
    demo: bool,
}

pub async fn run(options: Options, config_file: &ConfigFile) -> anyhow::Result<()> {
    let Options { listen, data_dir, redis_url, log_format, demo } = options;
    let flags =
        flags([("LISTEN", listen), ("DATA_DIR", data_dir), ("REDIS_URL", redis_url), ("LOG_FORMAT", log_format)]);
    run::run(|| config_file.load(flags.clone()), if demo { Welcome::Demo } else { Welcome::None }).await
}
