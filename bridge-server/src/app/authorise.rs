//! Gets a viewer's grants from the app's auth endpoint, which is asked only so much at a time.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tabwire_protocol::channel::ChannelName;
use tokio::{sync::Semaphore, time::timeout};

use super::{App, Settings};
use crate::{
    auth::{Grant, Proof, Viewer},
    model::SocketId,
    refusal::{Cause, Result},
};

/// How many of one stream's channels are put to the endpoint at once.
pub(super) const REQUESTS_PER_STREAM: usize = 4;
/// How long a stream waits for its turn. A gateway gives up on a link that owes it a greeting after 10 s.
const QUEUE_TIME: Duration = Duration::from_secs(5);

/// Who is asking for channels.
#[derive(Clone, Copy)]
pub(super) struct Applicant<'a> {
    pub viewer: &'a Viewer,
    pub socket: SocketId,
    /// A permit for each request that its connection may have under way.
    pub requests: &'a Semaphore,
}

impl App {
    /// A stream keeps its turn for all its channels, so that in a crowd some streams finish and not none.
    pub(super) async fn authorise(&self, applicant: Applicant<'_>, channels: &[ChannelName]) -> Result<Vec<Grant>> {
        let settings = self.settings();
        let signed = channels.iter().filter(|channel| channel.is_signed()).count();
        let at_once = signed.min(REQUESTS_PER_STREAM).min(settings.limits.auth_requests);
        let turn = async {
            let of_connection = applicant.requests.acquire_many(at_once as u32).await;
            (of_connection, settings.auth_requests.acquire_many(at_once as u32).await)
        };
        let busy = "too many requests are waiting for the auth endpoint (limits.auth_requests)";
        let _turn = timeout(QUEUE_TIME, turn).await.map_err(|_| Cause::RateLimited.because(busy))?;
        let grants: Vec<_> = channels.iter().map(|channel| self.grant(&settings, applicant, channel)).collect();
        stream::iter(grants).buffered(at_once.max(1)).try_collect().await
    }

    async fn grant(&self, settings: &Settings, applicant: Applicant<'_>, channel: &ChannelName) -> Result<Grant> {
        let proof = match &settings.auth_endpoint {
            _ if !channel.is_signed() => Proof::default(),
            Some(endpoint) => {
                let asked = Instant::now();
                // Boxed, so that the thousands of channels that wait, or are public, do not hold room for a request.
                let proof = Box::pin(endpoint.ask(applicant.viewer, applicant.socket, channel)).await;
                self.metrics.auth_seconds.observe(asked.elapsed().as_secs_f64());
                proof?
            }
            None => {
                let advice = "POST one to /subscribe as auth, or set the app's auth_endpoint";
                return Err(Cause::Forbidden.because(format!("{channel} needs a signature: {advice}")));
            }
        };
        settings.signer.grant(applicant.socket, channel.clone(), &proof)
    }
}
