//! Whether the node should be sent traffic.

use super::{Bridge, Entry};
use crate::refusal::{Cause, Result};

impl Bridge {
    /// Gives the ids of the apps that could not start. They do not make the node unready while others run: a balancer
    /// would then take those away too.
    pub fn ready(&self) -> Result<Vec<String>> {
        let directory = self.directory();
        let (running, stopped): (Vec<_>, Vec<_>) = directory.entries().iter().partition(|entry| entry.app.is_ok());
        running.iter().try_for_each(|entry| entry.ready())?;
        if running.is_empty() && !stopped.is_empty() {
            return Err(Cause::Unavailable.because("no app is running; the log says why"));
        }
        if directory.is_partial() && self.peek_config().admin_token.is_some() {
            return Err(Cause::Unavailable.because("the admin API's apps cannot be read; the log says why"));
        }
        Ok(stopped.into_iter().map(|entry| entry.config.id.clone()).collect())
    }

    /// The first app's problem, if there are apps and none runs.
    pub(super) fn nothing_runs(&self) -> Option<String> {
        let directory = self.directory();
        let problems: Option<Vec<_>> = directory.entries().iter().map(|entry| entry.app.as_ref().err()).collect();
        problems?.first().map(ToString::to_string)
    }
}

impl Entry {
    pub fn ready(&self) -> Result<()> {
        self.running()?.ready().map_err(|refusal| refusal.cause.because(format!("app {}: {refusal}", self.config.id)))
    }
}
