//! Calls a running bridge's API, for the commands that manage one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use reqwest::{Method, Response};
use serde_json::Value;
use tabwire_bridge::{ApiRequest, Signer};
use tabwire_common::clock;
use url::Url;

use super::ConfigFile;
use crate::{
    config::{Config, ConfigError},
    node::OWN_PREFIX,
};

#[derive(Args)]
pub struct Address {
    /// The bridge's address [default: from the configuration]
    #[arg(long, global = true, env = "TABWIRE_URL")]
    url: Option<Url>,
}

#[derive(Args)]
pub struct AppAddress {
    /// The app's id [default: the first in the configuration, or 1 with --token]
    #[arg(long, global = true, value_name = "ID")]
    app: Option<String>,
    #[command(flatten)]
    address: Address,
    /// The app's api_token. With it no configuration is read
    #[arg(long, global = true, env = "TABWIRE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

enum Authentication {
    Token(String),
    Signer(Box<Signer>),
}

pub struct Client {
    http: reqwest::Client,
    base: String,
    /// What precedes each route: `/apps/{id}` or `/_tabwire/admin`.
    scope: String,
    authentication: Authentication,
}

impl Client {
    pub(super) fn new(AppAddress { app, address, token }: AppAddress, config_file: &ConfigFile) -> Result<Self> {
        let (config, app, authentication) = match token {
            Some(token) => (Config::default(), app.unwrap_or("1".into()), Authentication::Token(token)),
            None => {
                let config = config_file.load(Vec::new())?;
                let found = config.apps.iter().find(|candidate| app.as_ref().is_none_or(|id| *id == candidate.id));
                let found = found.ok_or_else(|| {
                    ConfigError(format!(
                        "no app in the configuration has the id {:?}; for one of the admin API, give --token",
                        app.unwrap_or_default()
                    ))
                })?;
                let id = found.id.clone();
                let signer = Signer::of(found);
                (config, id, Authentication::Signer(signer.into()))
            }
        };
        Self::connect(address, &config, format!("/apps/{app}"), authentication)
    }

    pub(super) fn admin(address: Address, config_file: &ConfigFile) -> Result<Self> {
        let config = config_file.load(Vec::new())?;
        let missing = || ConfigError("set admin_token in the configuration, or TABWIRE_ADMIN_TOKEN".into());
        let token = config.admin_token.as_ref().ok_or_else(missing)?.expose().into();
        // At `/admin`, a proxy would pass the request and its token on to its app.
        Self::connect(address, &config, format!("{OWN_PREFIX}/admin"), Authentication::Token(token))
    }

    fn connect(
        Address { url }: Address,
        config: &Config,
        scope: String,
        authentication: Authentication,
    ) -> Result<Self> {
        let base = url.map_or_else(|| own_url(config), |url| url.as_str().trim_end_matches('/').into());
        let http = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(10)).build()?;
        Ok(Self { http, base, scope, authentication })
    }

    /// `route` is what follows the scope, with any query.
    pub async fn call(&self, method: Method, route: &str, body: Option<Value>) -> Result<Value> {
        let answer = async { anyhow::Ok(self.send(method, route, body).await?.bytes().await?) };
        let answer =
            tokio::time::timeout(Duration::from_secs(30), answer).await.context("the bridge did not answer")??;
        if answer.is_empty() {
            Ok(Value::Null)
        } else {
            serde_json::from_slice(&answer).context("the answer is not JSON")
        }
    }

    /// Fails with the bridge's own message unless the status is a success.
    pub(super) async fn send(&self, method: Method, route: &str, body: Option<Value>) -> Result<Response> {
        let (route, query) = route.split_once('?').unwrap_or((route, ""));
        let path = format!("{}/{route}", self.scope);
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = |query: &str| self.http.request(method.clone(), format!("{}{path}?{query}", self.base));
        let request = match &self.authentication {
            Authentication::Token(token) => request(query).bearer_auth(token),
            Authentication::Signer(signer) => {
                let unsigned = ApiRequest { method: method.as_str(), path: &path, query, body: body.as_bytes() };
                request(&signer.sign_request(unsigned, clock::now().as_secs()))
            }
        };
        let response = request.header("content-type", "application/json").body(body).send().await;
        let response = response
            .map_err(reqwest::Error::without_url)
            .with_context(|| format!("cannot reach a bridge at {}", self.base))?;
        let status = response.status();
        if !status.is_success() {
            let refusal: Value = response.json().await.unwrap_or_default();
            bail!("{status}: {}", refusal["message"].as_str().unwrap_or("the answer gives no reason"));
        }
        Ok(response)
    }
}

fn own_url(config: &Config) -> String {
    format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config.listen.local_authority())
}
