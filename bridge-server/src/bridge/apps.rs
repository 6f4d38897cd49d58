//! Starts, changes and stops apps until those that run are those that are wanted. Each succeeds or fails by itself.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arc_swap::ArcSwap;
use futures::{StreamExt, stream};

use super::directory::{Directory, Listing, Source};
use crate::{
    admin::Document,
    app::{App, Services},
    config::{AppConfig, Config},
};

/// Apps that are started or stopped at a time.
const AT_ONCE: usize = 32;
const STARTING: &str = "it is starting";

/// An app that should run, or that cannot because of `problem`.
pub(super) struct WantedApp {
    pub config: Arc<AppConfig>,
    source: Source,
    pub problem: Option<String>,
}

/// The file's apps, and then the admin API's. The file overrides an app of the same id.
pub(super) fn wanted(config: &Config, document: Option<&Document>) -> Vec<WantedApp> {
    let from_file = |app: &AppConfig| WantedApp { config: app.clone().into(), source: Source::File, problem: None };
    let mut wanted: Vec<WantedApp> = config.apps.iter().map(from_file).collect();
    let stored = document.into_iter().flat_map(|document| document.app_configs(config));
    for (id, app) in stored.filter(|(id, _)| config.apps.iter().all(|app| app.id != *id)) {
        let (problem, app) = match app {
            Ok(app) => (config.apps.iter().find_map(|other| app.clash_with(other)), app),
            Err(refusal) => (Some(refusal.message), AppConfig { id: id.into(), ..AppConfig::default() }),
        };
        wanted.push(WantedApp { config: app.into(), source: Source::Api, problem });
    }
    wanted
}

/// The apps as they are before the first has started.
pub(super) fn starting(config: &Config, document: Option<&Document>) -> Directory {
    let listing = |WantedApp { config, source, .. }| Listing { config, source, app: Err(STARTING.into()) };
    Directory::new(wanted(config, document).into_iter().map(listing).collect(), document.is_none())
}

pub(super) async fn run(
    directory: &ArcSwap<Directory>,
    wanted: Vec<WantedApp>,
    is_partial: bool,
    config: &Config,
    services: &Services,
) {
    let before = directory.load_full();
    let mut listings: Vec<Listing> = wanted.iter().map(|wanted| carry_over(wanted, &before, config)).collect();
    directory.store(Directory::new(listings.clone(), is_partial).into());

    let kept: HashSet<_> =
        listings.iter().flat_map(|listing| &listing.app).map(|app| Arc::as_ptr(app).addr()).collect();
    let running = before.listings().iter().flat_map(|listing| &listing.app);
    let leaving = running.filter(|app| !kept.contains(&Arc::as_ptr(app).addr()));
    let stops: Vec<_> = leaving.map(|app| app.stop()).collect();
    stream::iter(stops).buffer_unordered(AT_ONCE).count().await;

    let missing =
        listings.iter_mut().zip(&wanted).filter(|(listing, want)| listing.app.is_err() && want.problem.is_none());
    let starts: Vec<_> = missing.map(|(listing, _)| start(listing, config, services)).collect();
    stream::iter(starts).buffer_unordered(AT_ONCE).count().await;

    let after = Directory::new(listings, is_partial);
    report(&before, &after, services);
    directory.store(after.into());
}

/// Logs what changed, and brings the metrics' labels up to date.
fn report(before: &Directory, after: &Directory, services: &Services) {
    let problem = |listing: &Listing| listing.app.as_ref().err().cloned();
    let mut earlier: HashMap<_, _> = before.listings().iter().map(|e| (e.config.id.as_str(), problem(e))).collect();
    for listing in after.listings() {
        let app = listing.config.id.as_str();
        let now = problem(listing);
        services.metrics.set_running(app, now.is_none());
        match (earlier.remove(app), now) {
            (was, now) if was.as_ref() == Some(&now) => {}
            (_, Some(reason)) => tracing::error!(app, reason = &*reason, "the app cannot run"),
            (_, None) => tracing::info!(app, "the app is running"),
        }
    }
    for app in earlier.into_keys() {
        tracing::info!(app, "the app was removed");
        services.metrics.forget(app);
        services.refusals.forget(app);
    }
}

/// Keeps an app that is running, with its streams, unless its clients or its upstream would no longer know it.
fn carry_over(wanted: &WantedApp, before: &Directory, config: &Config) -> Listing {
    let new = &wanted.config;
    let is_same = |listing: &&Listing| listing.config.key == new.key && listing.config.upstream == new.upstream;
    let app = match (&wanted.problem, before.with_id(&new.id).ok().filter(is_same)) {
        (Some(problem), _) => Err(problem.as_str().into()),
        (None, Some(listing)) => listing.app.clone().and_then(|app| reconfigure(&app, new, config).map(|()| app)),
        (None, None) => Err(STARTING.into()),
    };
    Listing { config: new.clone(), source: wanted.source, app }
}

fn reconfigure(app: &App, new: &AppConfig, config: &Config) -> Result<(), Arc<str>> {
    app.reconfigure(new.clone(), config).map_err(|error| format!("{error:#}").into())
}

async fn start(listing: &mut Listing, config: &Config, services: &Services) {
    listing.app =
        App::start((*listing.config).clone(), config, services).await.map_err(|error| format!("{error:#}").into());
}
