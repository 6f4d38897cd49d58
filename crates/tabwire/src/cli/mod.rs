//! The `tabwire` command.

mod apps;
mod client;
mod doctor;
mod events;
mod files;
mod lookup;
mod output;
mod proxy;
mod serve;
mod webhooks;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use client::{Address, AppAddress, Client};

use crate::config::{Config, ConfigError};

const DEFAULT_CONFIG: &str = "tabwire.toml";

/// Any number of tabs, any number of streams, one connection.
///
/// The proxy carries the streams of any app. The bridge serves Pusher channels over Server-Sent Events and WebSocket,
/// and sends webhooks.
#[derive(Parser)]
#[command(name = "tabwire", version, after_help = "Exit codes: 0 success, 1 failure, 2 bad usage or configuration.")]
struct Cli {
    #[command(flatten)]
    config_file: ConfigFile,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Stand before the app at URL, and carry all of a browser's streams on one connection
    Proxy(proxy::Options),
    /// Visit the page at URL as a browser would, and say what would keep its streams from being carried
    Doctor(doctor::Options),
    /// Run the bridge, and the proxy if the configuration has one. SIGHUP reloads it, and SIGUSR2 upgrades it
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
    /// Make the subscribers of private or presence channels authorise again
    Reauthorize(events::Reauthorize),
    /// Show the connections and the latest refusals of a user, a socket or a channel, on every node
    Lookup(lookup::Options),
    /// Write sw.js, tabwire.js and tombstone.js, for any static host
    Assets { dir: PathBuf },
    /// Manage a running bridge's apps. It needs the admin_token, from the configuration or TABWIRE_ADMIN_TOKEN
    Apps {
        #[command(flatten)]
        address: Address,
        #[command(subcommand)]
        command: apps::Command,
    },
    /// Show the gateways that report to a running node, or turn them off or on. It needs the admin_token
    Gateways {
        switch: Option<apps::Switch>,
        #[command(flatten)]
        address: Address,
    },
    /// Manage a running bridge's webhook endpoints
    Webhooks {
        #[command(flatten)]
        target: AppAddress,
        #[command(subcommand)]
        command: webhooks::Command,
    },
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file; TABWIRE_* variables override it [default: tabwire.toml, if there is one]
    #[arg(long, short, global = true, value_name = "FILE", env = "TABWIRE_CONFIG")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    /// `flags` are given as the variables that they override.
    fn load(&self, flags: Vec<(String, String)>) -> Result<Config, ConfigError> {
        let default = Some(std::path::Path::new(DEFAULT_CONFIG)).filter(|file| file.exists());
        let file = self.config.as_deref().or(default);
        Config::load(file, environment().chain(flags)).map_err(|error| match file {
            None if !error.0.starts_with("TABWIRE_") => {
                ConfigError(format!("no {DEFAULT_CONFIG} here, and no --config: {error}"))
            }
            _ => error,
        })
    }
}

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// The flags that were given, as the variables that they override.
fn flags<const N: usize>(flags: [(&str, Option<String>); N]) -> Vec<(String, String)> {
    flags.into_iter().filter_map(|(key, value)| Some((format!("TABWIRE_{key}"), value?))).collect()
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

async fn run(Cli { config_file, command }: Cli) -> anyhow::Result<()> {
    match command {
        Command::Proxy(options) => proxy::run(options, &config_file).await,
        Command::Doctor(options) => doctor::run(options).await,
        Command::Serve(options) => serve::run(options, &config_file).await,
        Command::Init { file } => files::init(&file.or(config_file.config).unwrap_or(DEFAULT_CONFIG.into())),
        Command::Check => files::check(&config_file.load(Vec::new())?),
        Command::Publish(publish) => publish.run(&config_file).await,
        Command::Tail(tail) => tail.run(&config_file).await,
        Command::Reauthorize(reauthorize) => reauthorize.run(&config_file).await,
        Command::Lookup(options) => lookup::run(options, &config_file).await,
        Command::Assets { dir } => files::assets(&dir),
        Command::Apps { address, command } => apps::run(command, &Client::admin(address, &config_file)?).await,
        Command::Gateways { switch, address } => apps::gateways(switch, &Client::admin(address, &config_file)?).await,
        Command::Webhooks { target, command } => webhooks::run(command, &Client::new(target, &config_file)?).await,
    }
}
