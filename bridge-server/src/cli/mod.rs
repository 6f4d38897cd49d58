//! The `tabwire` command.

mod client;
mod events;
mod files;
mod serve;
mod webhooks;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use client::{Client, Target};

use crate::config::{Config, ConfigError};

const DEFAULT_CONFIG: &str = "tabwire.toml";

/// Any number of tabs, any number of streams, one connection.
///
/// The bridge serves Pusher channels over Server-Sent Events and WebSocket, and sends webhooks.
#[derive(Parser)]
#[command(name = "tabwire", version, after_help = "Exit codes: 0 success, 1 failure, 2 bad usage or configuration.")]
struct Cli {
    #[command(flatten)]
    source: Source,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the bridge
    Serve(serve::Options),
    /// Write a commented configuration with fresh credentials
    Init {
        /// It is never overwritten [default: the --config file]
        file: Option<PathBuf>,
    },
    /// Validate a configuration, as `serve` would read it
    Check,
    /// Publish an event through a running bridge
    Publish(events::Publish),
    /// Print a running bridge's events as they happen, one JSON object a line
    Tail(events::Tail),
    /// Write sw.js, tabwire.js and tombstone.js, for any static host
    Assets { dir: PathBuf },
    /// Manage a running bridge's webhook endpoints
    Webhooks {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: webhooks::Command,
    },
}

#[derive(Args)]
struct Source {
    /// The configuration file; TABWIRE_* variables override it [default: tabwire.toml, if there is one]
    #[arg(long, short, global = true, value_name = "FILE", env = "TABWIRE_CONFIG")]
    config: Option<PathBuf>,
}

impl Source {
    /// `flags` are given as the variables that they override.
    fn load(&self, flags: Vec<(String, String)>) -> Result<Config, ConfigError> {
        let default = Some(std::path::Path::new(DEFAULT_CONFIG)).filter(|file| file.exists());
        let variables = std::env::vars_os().filter_map(|(n, v)| n.into_string().ok().zip(v.into_string().ok()));
        let file = self.config.as_deref().or(default);
        Config::load(file, variables.chain(flags)).map_err(|error| match file {
            Some(_) => error,
            None => ConfigError(format!("no {DEFAULT_CONFIG} here, and no --config: {error}")),
        })
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
    })
}

async fn run(Cli { source, command }: Cli) -> anyhow::Result<()> {
    match command {
        Command::Serve(options) => serve::run(options, &source).await,
        Command::Init { file } => files::init(&file.or(source.config).unwrap_or(DEFAULT_CONFIG.into())),
        Command::Check => files::check(&source.load(Vec::new())?),
        Command::Publish(publish) => publish.run(&source).await,
        Command::Tail(tail) => tail.run(&source).await,
        Command::Assets { dir } => files::assets(&dir),
        Command::Webhooks { target, command } => webhooks::run(command, &Client::new(target, &source)?).await,
    }
}
