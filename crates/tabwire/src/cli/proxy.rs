//! `tabwire proxy`.

use clap::Args;
use url::Url;

use super::{ConfigFile, environment, flags};
use crate::{
    config::{Config, ConfigError},
    run::{self, Welcome},
};

#[derive(Args)]
pub struct Options {
    /// The app's address, such as http://127.0.0.1:3000
    #[arg(value_parser = app_url)]
    url: Url,
    /// The address to listen on [default: 127.0.0.1:6001]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Also carry pusher-js, where its server is a Tabwire bridge
    #[arg(long)]
    pusher: bool,
    /// Log each request, with no query value, cookie or credential
    #[arg(long)]
    access_log: bool,
}

/// `TABWIRE_*` variables still set the node's keys, such as its certificate. They cannot give it an app.
pub async fn run(Options { url, listen, pusher, access_log }: Options, config_file: &ConfigFile) -> anyhow::Result<()> {
    if let Some(file) = &config_file.config {
        let advice = format!("put a [proxy] table in {}, and run `tabwire serve`", file.display());
        return Err(ConfigError(format!("`tabwire proxy` reads no config file; {advice}")).into());
    }
    let switch = |is_on: bool| is_on.then(|| "true".into());
    let flags = flags([("LISTEN", listen), ("PROXY_PUSHER", switch(pusher)), ("PROXY_ACCESS_LOG", switch(access_log))]);
    let load = || {
        let variables = environment().filter(|(name, _)| !name.starts_with("TABWIRE_APP"));
        Config::for_url(url.clone(), variables.chain(flags.clone()))
    };
    run::run(load, Welcome::Console).await
}

/// As in a browser's address bar, the scheme may be left out. A bare number is a port on this machine.
fn app_url(text: &str) -> Result<Url, url::ParseError> {
    match text {
        _ if text.contains("://") => text.parse(),
        _ if text.parse::<u16>().is_ok() => format!("http://localhost:{text}").parse(),
        _ => format!("http://{text}").parse(),
    }
}
