//! The apps of a node at one moment, running or not.

use std::{collections::HashMap, sync::Arc};

use serde::Serialize;

use crate::{
    app::App,
    config::AppConfig,
    refusal::{Cause, Refusal, Result},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Api,
}

#[derive(Clone)]
pub struct Listing {
    pub config: Arc<AppConfig>,
    pub source: Source,
    /// The app, or why it is not running.
    pub app: Result<Arc<App>, Arc<str>>,
}

#[derive(Default)]
pub struct Directory {
    /// The file's apps first, in its order.
    listings: Vec<Listing>,
    by_id: HashMap<String, usize>,
    by_key: HashMap<String, usize>,
    /// The admin API's apps could not be read, so an unknown app may still exist.
    is_partial: bool,
}

impl Listing {
    /// The reason is left out, since it may name files, and anyone can ask.
    pub fn running(&self) -> Result<Arc<App>> {
        let stopped =
            |_| Cause::Unavailable.because(format!("app {} is not running; the log says why", self.config.id));
        self.app.clone().map_err(stopped)
    }

    pub fn ready(&self) -> Result<()> {
        self.running()?.ready().map_err(|refusal| refusal.cause.because(format!("app {}: {refusal}", self.config.id)))
    }
}

impl Directory {
    pub fn new(listings: Vec<Listing>, is_partial: bool) -> Self {
        let index = |name: fn(&AppConfig) -> &String| {
            // Reversed, so that the first app with a name keeps it.
            listings.iter().enumerate().rev().map(|(place, listing)| (name(&listing.config).clone(), place)).collect()
        };
        Self { by_id: index(|app| &app.id), by_key: index(|app| &app.key), listings, is_partial }
    }

    pub fn listings(&self) -> &[Listing] {
        &self.listings
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The first app's problem, if there are apps and none runs.
    pub fn nothing_runs(&self) -> Option<String> {
        let problems: Option<Vec<_>> = self.listings.iter().map(|listing| listing.app.as_ref().err()).collect();
        problems?.first().map(ToString::to_string)
    }

    pub fn with_id(&self, id: &str) -> Result<&Listing> {
        self.by_id.get(id).map(|place| &self.listings[*place]).ok_or_else(|| self.unknown("id", id))
    }

    pub fn with_key(&self, key: &str) -> Result<&Listing> {
        self.by_key.get(key).map(|place| &self.listings[*place]).ok_or_else(|| self.unknown("key", key))
    }

    /// The app that `/app/{key}…`, `/apps/{id}…` or a route of Beams' API names.
    pub fn owner_of(&self, path: &str) -> Option<&Listing> {
        let mut segments = path.split('/').skip(1);
        let index = match segments.next()? {
            "app" => &self.by_key,
            "apps" => &self.by_id,
            "publish_api" | "customer_api" | "user_api" | "device_api" if segments.nth(1)? == "instances" => {
                &self.by_id
            }
            _ => return None,
        };
        index.get(segments.next()?).map(|place| &self.listings[*place])
    }

    fn unknown(&self, name: &str, value: &str) -> Refusal {
        match self.is_partial {
            true => Cause::Unavailable.because("this node has not read its list of apps yet"),
            false => Cause::NotFound.because(format!("no app has the {name} {value:?}")),
        }
    }
}
