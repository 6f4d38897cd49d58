//! `tabwire publish`, `tail` and `reauthorize`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::json;
use tabwire_protocol::sse::decoder::Decoder;

use super::{AppAddress, Client, ConfigFile};

#[derive(Args)]
pub struct Publish {
    channel: String,
    /// The event's name
    event: String,
    /// Any text, or - to read it from standard input
    #[arg(default_value = "", hide_default_value = true)]
    data: String,
    #[command(flatten)]
    app: AppAddress,
}

#[derive(Args)]
pub struct Tail {
    /// Only the channels whose names start with this
    #[arg(long, value_name = "PREFIX")]
    channel: Option<String>,
    #[command(flatten)]
    app: AppAddress,
}

#[derive(Args)]
pub struct Reauthorize {
    #[arg(value_name = "CHANNEL", required = true)]
    channels: Vec<String>,
    #[command(flatten)]
    app: AppAddress,
}

impl Reauthorize {
    pub(super) async fn run(self, config_file: &ConfigFile) -> Result<()> {
        let client = Client::new(self.app, config_file)?;
        client.call(Method::POST, "reauthorize", Some(json!({ "channels": self.channels }))).await.map(drop)
    }
}

impl Publish {
    pub(super) async fn run(self, config_file: &ConfigFile) -> Result<()> {
        let client = Client::new(self.app, config_file)?;
        let data = match self.data.as_str() {
            "-" => io::read_to_string(io::stdin()).context("cannot read standard input")?,
            _ => self.data,
        };
        let event = json!({ "channel": self.channel, "name": self.event, "data": data });
        client.call(Method::POST, "events", Some(event)).await.map(drop)
    }
}

impl Tail {
    pub(super) async fn run(self, config_file: &ConfigFile) -> Result<()> {
        let route = format!("tail?prefix={}", utf8_percent_encode(&self.channel.unwrap_or_default(), NON_ALPHANUMERIC));
        let mut response = Client::new(self.app, config_file)?.send(Method::GET, &route, None).await?;
        let mut decoder = Decoder::default();
        eprintln!("Waiting for events. Press Ctrl-C to stop.");
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            for event in decoder.push(&chunk) {
                match writeln!(io::stdout(), "{}", event.data) {
                    // The reader has had enough, as `head` does.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                }
            }
        }
        bail!("the bridge ended the stream")
    }
}
