//! The node's certificate.

use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, ConfigError, Tls};

pub struct Certificate(pub TlsAcceptor);

impl Certificate {
    /// Reads the files that `[tls]` names, if there is such a table.
    pub fn load(config: &Config) -> Result<Option<Self>, ConfigError> {
        let loaded = config.tls.as_ref().map(|tls| Self::read(tls, config.http2)).transpose();
        loaded.map_err(|error| ConfigError(format!("{error:#}")))
    }

    fn read(Tls { cert, key }: &Tls, offers_http2: bool) -> anyhow::Result<Self> {
        let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read tls.cert {}", cert.display()))?;
        let key =
            PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read tls.key {}", key.display()))?;
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.context("tls.cert and tls.key are not a certificate and its key")?;
        if offers_http2 {
            config.alpn_protocols = [b"h2".as_slice(), b"http/1.1", b"http/1.0"].map(Vec::from).into();
        }
        Ok(Self(Arc::new(config).into()))
    }
}
