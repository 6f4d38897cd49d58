//! Whether the node should be sent traffic.

use super::{Bridge, Entry};
use crate::refusal::{Cause, Refusal, Result};

impl Bridge {
    /// Gives the problems of the apps that cannot serve. They do not make the node unready while another app can: every
    /// node is likely to have the same problem, and a balancer would then take the healthy apps away too.
    pub fn ready(&self) -> Result<Vec<Refusal>> {
        if !self.started.initialized() {
            return Err(Cause::Unavailable.because("it is starting"));
        }
        let directory = self.directory();
        let problems: Vec<Refusal> = directory.entries().iter().filter_map(|entry| entry.ready().err()).collect();
        if let Some(problem) = problems.first().filter(|_| problems.len() == directory.entries().len()) {
            return Err(problem.clone());
        }
        if directory.is_partial() && self.config().has_admin_api {
            return Err(Cause::Unavailable.because("the admin API's apps cannot be read; the log says why"));
        }
        Ok(problems)
    }

    pub fn app_ready(&self, id: &str) -> Result<()> {
        self.directory().with_id(id)?.ready()
    }

    /// The first app's problem, if there are apps and none runs.
    pub(super) fn nothing_runs(&self) -> Option<String> {
        let directory = self.directory();
        let problems: Option<Vec<_>> = directory.entries().iter().map(|entry| entry.app.as_ref().err()).collect();
        problems?.first().map(ToString::to_string)
    }
}

impl Entry {
    fn ready(&self) -> Result<()> {
        self.running()?.ready().map_err(|refusal| refusal.cause.because(format!("app {}: {refusal}", self.config.id)))
    }
}
