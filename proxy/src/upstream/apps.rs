//! Chooses the app that a request goes to.

use std::{
    cmp::Reverse,
    sync::{Arc, atomic::AtomicBool},
};

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, Uri, header::HOST, uri::Authority},
};
use tabwire_common::refusal::{Cause, Refusal};

use super::pool::Pool;
use crate::{
    Target,
    path::{Position, Prefix},
};

/// The most specific first.
pub struct Apps(Vec<App>);

pub struct App {
    host: Option<String>,
    prefix: Prefix,
    pub url: Arc<Uri>,
    /// For a request that has no `Host`.
    pub own_host: HeaderValue,
    pub pool: Arc<Pool>,
    pub is_down: AtomicBool,
}

impl Apps {
    pub fn new(targets: &[Target]) -> anyhow::Result<Self> {
        let mut apps = targets.iter().map(App::new).collect::<anyhow::Result<Vec<_>>>()?;
        apps.sort_by_key(|app| Reverse((app.host.is_some(), app.prefix.depth())));
        Ok(Self(apps))
    }

    pub fn iter(&self) -> impl Iterator<Item = &App> {
        self.0.iter()
    }

    pub fn choose(&self, request: &Request) -> Result<&App, Refusal> {
        let authority = authority(request.headers())?;
        let host = authority.as_ref().map_or("", |authority| authority.host().trim_end_matches('.'));
        for app in self.iter().filter(|app| app.host.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(host))) {
            match app.prefix.locate(request.uri().path()) {
                Position::Inside => return Ok(app),
                Position::Outside => {}
                Position::Ambiguous => {
                    return Err(Cause::BadRequest.because("as the path is spelled, it is unclear which app it is for"));
                }
            }
        }
        Err(Cause::NotFound.because("no target of the proxy has this host and path"))
    }
}

impl App {
    pub fn new(target: &Target) -> anyhow::Result<Self> {
        Ok(Self {
            host: target.host.clone(),
            prefix: target.prefix(),
            url: Arc::new(target.url.as_str().parse()?),
            own_host: target.url.authority().parse()?,
            pool: Pool::shared(),
            is_down: AtomicBool::new(false),
        })
    }
}

/// The proxy and the app must not read different hosts from one request.
fn authority(headers: &HeaderMap) -> Result<Option<Authority>, Refusal> {
    let mut lines = headers.get_all(HOST).iter();
    let Some(line) = lines.next() else { return Ok(None) };
    match Authority::try_from(line.as_bytes()) {
        Ok(authority) if lines.next().is_none() && !authority.as_str().contains('@') => Ok(Some(authority)),
        _ => Err(Cause::BadRequest.because("a request has one Host, which is a name and perhaps a port")),
    }
}
