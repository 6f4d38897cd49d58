//! `tabwire lookup`.

use anyhow::Result;
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::{AppAddress, Client, ConfigFile, output};

#[derive(Args)]
pub struct Options {
    /// A user's id, a socket id or a channel [default: all the latest refusals]
    #[arg(default_value = "", hide_default_value = true)]
    text: String,
    #[command(flatten)]
    app: AppAddress,
}

pub async fn run(Options { text, app }: Options, config_file: &ConfigFile) -> Result<()> {
    let route = format!("lookup?q={}", utf8_percent_encode(&text, NON_ALPHANUMERIC));
    let answer = Client::new(app, config_file)?.call(Method::GET, &route, None).await?;
    output::print(&format!("{answer:#}"))
}
