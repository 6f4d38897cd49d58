//! The `[redis]` table.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use redis::{Client, ConnectionAddr, ConnectionInfo, TlsCertificates, io::tcp::TcpSettings};
use serde::Deserialize;
use tabwire_common::secret::Secret;

use super::discovery::Discovery;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The start of every key and Pub/Sub channel.
    pub prefix: String,
    /// The URLs of Sentinels. With any, the host in `redis_url` is the name under which they know the primary.
    pub sentinels: Vec<Secret>,
    /// More nodes of a Redis Cluster, as `host:port`, for when the one in `redis_url` is down.
    pub seeds: Vec<String>,
    /// The operator's word, for a Redis that does not report its `maxmemory-policy`.
    pub assume_noeviction: bool,
    /// A PEM file of the certificate authorities that `rediss://` trusts, in place of the system's.
    pub ca_cert: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            prefix: "tabwire:".into(),
            sentinels: Vec::new(),
            seeds: Vec::new(),
            assume_noeviction: false,
            ca_cert: None,
        }
    }
}

impl Config {
    /// Checks this table together with `redis_url`. No error quotes a URL, since it may hold a password.
    pub fn check(&self, url: &str) -> Result<()> {
        self.discovery(url).map(drop)
    }

    pub(super) fn discovery(&self, url: &str) -> Result<Discovery> {
        ensure!(
            !self.prefix.contains(['{', '}']),
            "redis.prefix cannot hold braces: Redis Cluster would put every app on one shard"
        );
        let server = self.parse_url("redis_url", url, "redis://[user:password@]host[:port][/db]")?;
        ensure!(
            self.ca_cert.is_none() || matches!(server.addr(), ConnectionAddr::TcpTls { .. }),
            "redis.ca_cert is set, but redis_url does not use TLS; start it with rediss://"
        );
        if self.sentinels.is_empty() {
            let seeds = self.seeds.iter().map(|seed| parse_seed(seed)).collect::<Result<_>>()?;
            return Ok(Discovery::seeded(server, seeds));
        }
        ensure!(self.seeds.is_empty(), "set redis.sentinels or redis.seeds, not both");
        let parse_sentinel =
            |url: &Secret| self.parse_url("each of redis.sentinels", url.expose(), "redis://[:password@]host:26379");
        let sentinels = self.sentinels.iter().map(parse_sentinel).collect::<Result<_>>()?;
        match server.addr().clone() {
            ConnectionAddr::Tcp(name, _) | ConnectionAddr::TcpTls { host: name, .. } => {
                Ok(Discovery::sentinel(sentinels, name, server))
            }
            _ => bail!("with redis.sentinels, redis_url must name the primary: redis://[user:password@]NAME"),
        }
    }

    fn parse_url(&self, key: &str, url: &str, form: &str) -> Result<ConnectionInfo> {
        let server: ConnectionInfo = url.parse().ok().with_context(|| format!("{key} must look like {form}"))?;
        let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match (server.addr(), &self.ca_cert) {
            (ConnectionAddr::TcpTls { insecure: true, .. }, _) => {
                bail!("{key} cannot end in #insecure; to trust a private certificate authority, set redis.ca_cert")
            }
            (ConnectionAddr::TcpTls { .. }, Some(path)) => {
                trusting(server, path).with_context(|| format!("cannot use redis.ca_cert, {}", path.display()))
            }
            _ => Ok(server),
        }
    }
}

fn trusting(server: ConnectionInfo, authorities: &Path) -> Result<ConnectionInfo> {
    let pem = fs::read_to_string(authorities)?;
    ensure!(pem.contains("-----BEGIN CERTIFICATE-----"), "it holds no certificate in PEM");
    let certificates = TlsCertificates { client_tls: None, root_cert: Some(pem.into()) };
    Ok(Client::build_with_tls(server, certificates)?.get_connection_info().clone())
}

fn parse_seed(seed: &str) -> Result<(String, u16)> {
    let parts = seed.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']));
    let address = parts.and_then(|(host, port)| Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?)));
    address.context("each of redis.seeds must be host:port; the password and TLS are those of redis_url")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_names_its_key_and_no_password() {
        let url = "redis://:hunter2@primary";
        let sentinel = |url: &str| Config { sentinels: vec![url.to_owned().into()], ..Config::default() };
        let seed = |address: &str| Config { seeds: vec![address.into()], ..Config::default() };
        let authority = |path: &str| Config { ca_cert: Some(path.into()), ..Config::default() };
        let cases = [
            (Config::default(), "rediss://:hunter2@host/#insecure", "redis_url cannot end in #insecure"),
            (sentinel("rediss://:hunter2@host/#insecure"), url, "redis.sentinels cannot end in #insecure"),
            (authority("ca.pem"), url, "does not use TLS"),
            (authority("missing.pem"), "rediss://:hunter2@host", "redis.ca_cert, missing.pem"),
            (authority("Cargo.toml"), "rediss://:hunter2@host", "holds no certificate"),
            (Config::default(), "http://:hunter2@host", "redis_url"),
            (Config { prefix: "{a}".into(), ..Config::default() }, url, "redis.prefix"),
            (sentinel(":hunter2@host:26379"), url, "redis.sentinels"),
            (sentinel("redis://host:26379"), "redis+unix:///run/redis.sock", "must name the primary"),
            (seed("redis://:hunter2@host:7000"), url, "redis.seeds"),
            (seed("host"), url, "redis.seeds"),
        ];
        for (config, url, expected) in cases {
            let message = format!("{:#}", config.check(url).unwrap_err());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
        assert!(seed("[::1]:7000").check(url).is_ok());
    }
}
