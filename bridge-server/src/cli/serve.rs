//! `tabwire serve`.

use std::{io::IsTerminal, sync::Arc};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::Source;
use crate::{
    bridge::Bridge,
    config::{Config, LogFormat},
    demo,
    http::{Server, router},
};

/// The same number on Linux and macOS.
const SIGXFSZ: i32 = 25;

#[derive(Args)]
pub struct Options {
    /// The address to listen on
    #[arg(long, value_name = "IP:PORT")]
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

pub async fn run(options: Options, source: &Source) -> anyhow::Result<()> {
    let Options { listen, data_dir, redis_url, log_format, demo } = options;
    let flags = [("LISTEN", listen), ("DATA_DIR", data_dir), ("REDIS_URL", redis_url), ("LOG_FORMAT", log_format)];
    let flags = flags.into_iter().filter_map(|(key, value)| Some((format!("TABWIRE_{key}"), value?)));
    let mut config = source.load(flags.collect())?;
    start_logging(config.log_format);
    fit_to_descriptors(&mut config)?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // With a handler, a file-size limit fails the write as a full disk does. Without one it kills the process.
    let _file_too_large = signal(SignalKind::from_raw(SIGXFSZ))?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };

    let bridge = Arc::new(Bridge::start(config).await?);
    let server = Server::bind(bridge.config())?;
    let url = server.url()?;
    tracing::info!(url, version = env!("CARGO_PKG_VERSION"), apps = bridge.apps.len(), "started");
    println!("tabwire listening on {url}");
    if demo {
        println!("{}", demo::welcome(&bridge.apps[0], &url));
        tokio::spawn(demo::publish_forever(bridge.apps[0].clone()));
    }
    let requests = tokio::spawn(server.serve(router(bridge.clone(), demo), stop)).await?;
    tracing::info!("stopping");
    bridge.shut_down(requests).await;
    Ok(())
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy();
    // At these levels the WebSocket library prints frames, which hold signatures.
    let filter = filter.add_directive("tungstenite=info".parse().expect("a valid directive"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

/// Keeps descriptors free for requests and storage, so that a full bridge still answers with a clear refusal.
fn fit_to_descriptors(config: &mut Config) -> std::io::Result<()> {
    let descriptors = rlimit::increase_nofile_limit(u64::MAX)?.min(u32::MAX.into()) as usize;
    let room = descriptors - (descriptors / 2).min(512);
    if room < config.limits.connections {
        tracing::info!(descriptors, connections = room, "the limit on open files lowers limits.connections");
        config.limits.connections = room;
    }
    Ok(())
}
