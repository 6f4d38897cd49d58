//! The `[proxy.streams]` table of the config file: what pages are told about the requests that they are to mark.

use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Streams {
    /// The site's other origins that are behind this proxy.
    pub origins: Vec<String>,
    /// Routes that are marked from their first request.
    pub always: Vec<String>,
    /// Routes that are left to the browser.
    pub never: Vec<String>,
}

impl Streams {
    pub fn check(&self) -> Result<(), String> {
        if let Some(origin) = self.origins.iter().find(|origin| !is_origin(origin)) {
            return Err(format!(
                "proxy.streams.origins: {origin:?} must be an origin, such as \"https://api.example.com\""
            ));
        }
        if let Some(route) = self.always.iter().chain(&self.never).find(|route| !is_route(route)) {
            return Err(format!("proxy.streams: {route:?} must be a route, such as \"/logs/*\" or \"POST /chat\""));
        }
        Ok(())
    }
}

fn is_origin(text: &str) -> bool {
    text.starts_with("http") && Url::parse(text).is_ok_and(|url| url.origin().ascii_serialization() == text)
}

/// An optional method, and then a path, or an origin and a path.
fn is_route(text: &str) -> bool {
    let (method, place) = text.split_once(' ').unwrap_or(("GET", text));
    let is_method = !method.is_empty() && method.bytes().all(|byte| byte.is_ascii_uppercase());
    is_method
        && ["/", "http://", "https://"].iter().any(|start| place.starts_with(start))
        && !place.contains([' ', '?'])
}
