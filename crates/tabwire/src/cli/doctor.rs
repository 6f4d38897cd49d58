//! `tabwire doctor`.

use anyhow::{Context, ensure};
use axum::http::{HeaderName, HeaderValue};
use clap::Args;
use url::Url;

#[derive(Args)]
pub struct Options {
    /// A page that opens streams, at the address that visitors use
    #[arg(value_parser = parse_url)]
    url: Url,
    /// Sent to that origin alone, such as "Cookie: session=…" for a page behind a sign-in
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
}

pub async fn run(Options { url, headers }: Options) -> anyhow::Result<()> {
    let report = tabwire_proxy::doctor::examine(url, headers.into_iter().collect()).await?;
    print!("{report}");
    ensure!(!report.is_defeated(), "until that is mended, this page's streams may keep connections of their own");
    println!("\nThe streams of all tabs on this page will share one connection.");
    Ok(())
}

fn parse_url(text: &str) -> anyhow::Result<Url> {
    ensure!(text.starts_with("http://") || text.starts_with("https://"), "it must start with http:// or https://");
    Ok(text.parse()?)
}

fn parse_header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("a header is a name, a colon and a value")?;
    Ok((name.parse()?, value.trim().parse()?))
}
