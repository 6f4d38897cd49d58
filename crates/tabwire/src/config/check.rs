//! The rules that the types do not carry. The bridge and the proxy check their own keys.

use tabwire_common::{
    config::{DAY_SECONDS, check_secret, guessable, in_range},
    secret::Secret,
};

use super::Config;

impl Config {
    pub(super) fn check(&self) -> Result<(), String> {
        if !self.has_bridge() && self.proxy.is_none() {
            return Err(
                "there is no [[apps]] table, and no [proxy]; run `tabwire init` to write a config with one".into()
            );
        }
        in_range("keep_alive_seconds", self.keep_alive_seconds, 1..=DAY_SECONDS)?;
        in_range("drain_seconds", self.drain_seconds, 1..=DAY_SECONDS)?;
        self.for_bridge().check()?;
        if let Some(proxy) = &self.proxy {
            proxy.check()?;
            if let Some(target) = proxy.targets.iter().find(|target| self.listen.is_named_by(&target.url)) {
                return Err(format!("the app's URL, {}, is the proxy's own address; change listen", target.url));
            }
        }
        self.tokens().try_for_each(|(key, token)| check_secret(key, token))
    }

    /// What is valid, but probably a mistake.
    pub fn warnings(&self) -> Vec<String> {
        let short = self.tokens().filter_map(|(key, token)| guessable(key, token));
        let ignored = self.ignored_variables.iter().map(|variable| format!("{variable} names no key, and is ignored"));
        short.chain(self.for_bridge().warnings()).chain(ignored).collect()
    }

    fn tokens(&self) -> impl Iterator<Item = (&'static str, &Secret)> {
        let all = [("metrics_token", &self.metrics_token), ("admin_token", &self.admin_token)];
        all.into_iter().filter_map(|(key, token)| Some((key, token.as_ref()?)))
    }
}
