//! The `[proxy.rollout]` table of the config file: which pages, and which browsers, get the tag.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use serde::Deserialize;
use tabwire_common::config::in_range;

use super::purpose::vary;
use crate::path::{Position, Prefix};

const COOKIE_START: &str = "tabwire-rollout=";
const YEAR_SECONDS: u32 = 365 * 86_400;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rollout {
    paths: Vec<Prefix>,
    percent: u8,
}

/// What the roll-out says of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    /// Every browser is told the same.
    Settled { is_chosen: bool },
    /// It goes by the browser's number, which is `new` if it has none yet.
    ByCookie { is_chosen: bool, new: Option<u8> },
}

impl Default for Rollout {
    fn default() -> Self {
        Self { paths: vec![Prefix::default()], percent: 100 }
    }
}

impl Rollout {
    pub(crate) fn check(&self) -> Result<(), String> {
        in_range("proxy.rollout.percent", self.percent, 0..=100)
    }

    pub(super) fn draw(&self, path: &str, request: &HeaderMap) -> Draw {
        let has_path = self.paths.iter().any(|prefix| prefix.locate(path) == Position::Inside);
        if !has_path || self.percent == 0 || self.percent == 100 {
            return Draw::Settled { is_chosen: has_path && self.percent == 100 };
        }
        let kept = kept_number(request);
        let number = kept.unwrap_or_else(|| rand::random_range(0..100));
        Draw::ByCookie { is_chosen: number < self.percent, new: kept.is_none().then_some(number) }
    }
}

impl Draw {
    pub fn is_chosen(self) -> bool {
        let (Self::Settled { is_chosen } | Self::ByCookie { is_chosen, .. }) = self;
        is_chosen
    }

    /// Tells the browser its number, and caches that it matters.
    pub fn announce(self, page: &mut HeaderMap) {
        let Self::ByCookie { new, .. } = self else { return };
        vary(page, &["Cookie"]);
        if let Some(number) = new {
            let cookie = format!("{COOKIE_START}{number}; Path=/; Max-Age={YEAR_SECONDS}; HttpOnly; SameSite=Lax");
            page.append(SET_COOKIE, HeaderValue::try_from(cookie).expect("it is ASCII"));
        }
    }
}

fn kept_number(request: &HeaderMap) -> Option<u8> {
    let cookies = request.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let mut ours = cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_START));
    ours.find_map(|number| number.parse().ok())
}
