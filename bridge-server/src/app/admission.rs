//! All the waiting that comes before a subscriber can be placed: for the app's auth endpoint, which is asked only so
//! much at a time, for the log, and for a relay's upstream.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use tabwire_protocol::{channel::ChannelName, link::StreamId};
use tokio::time::timeout;

use super::{CurrentSettings, Settings};
use crate::{
    auth::{Grant, Proof, Viewer},
    connection::{Budget, Resume, StreamRequest},
    hub::{Hub, Reservation},
    log::Log,
    metrics::AppMetrics,
    model::{Key, SocketId},
    refusal::{Cause, Result},
    relay::Relay,
    shard::Opening,
};

/// How many of one stream's channels are put to the endpoint at once.
const REQUESTS_PER_STREAM: usize = 4;
/// How long a stream waits for its turn. A gateway gives up on a link that owes it a greeting after 10 s.
const QUEUE_TIME: Duration = Duration::from_secs(5);

pub struct Admission {
    pub settings: CurrentSettings,
    pub hub: Arc<Hub>,
    pub log: Arc<dyn Log>,
    pub relay: Option<Arc<Relay>>,
    pub metrics: AppMetrics,
}

/// Who is asking for channels.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub viewer: &'a Viewer,
    /// Its connection's.
    pub budget: &'a Budget,
}

impl Admission {
    /// The reservation must be kept until the stream is open.
    pub async fn admit(
        &self,
        id: StreamId,
        request: StreamRequest,
        applicant: Applicant<'_>,
    ) -> Result<(Opening, Reservation)> {
        let StreamRequest { channels, format, resume, former } = request;
        self.settings.load().limits.check_channels_per_stream(channels.len())?;
        let generation = self.hub.generation();
        let socket = SocketId::generate();
        let channels: Vec<ChannelName> = channels.into_iter().collect();
        let grants = self.authorise(applicant, socket, &channels).await?;
        let grants = grants.into_iter().map(|grant| grant.for_user(None)).collect::<Result<Vec<_>>>()?;
        let reservation = self.prepare(&grants, &resume).await?;
        Ok((Opening { id, socket, generation, format, former, grants, resume }, reservation))
    }

    /// A stream keeps its turn for all its channels, so that in a crowd some streams finish and not none.
    pub async fn authorise(
        &self,
        applicant: Applicant<'_>,
        socket: SocketId,
        channels: &[ChannelName],
    ) -> Result<Vec<Grant>> {
        let settings = self.settings.load_full();
        let signed = channels.iter().filter(|channel| channel.is_signed()).count();
        if signed == 0 {
            return Ok(channels.iter().map(|channel| Grant { channel: channel.clone(), member: None }).collect());
        }
        let at_once = signed.min(REQUESTS_PER_STREAM).min(settings.limits.auth_requests);
        let of_connection = applicant.budget.auth_requests();
        let turn = async {
            let permits = of_connection.acquire_many(at_once as u32).await;
            (permits, settings.auth_requests.acquire_many(at_once as u32).await)
        };
        let busy = "too many requests are waiting for the auth endpoint (limits.auth_requests)";
        let _turn = timeout(QUEUE_TIME, turn).await.map_err(|_| Cause::RateLimited.because(busy))?;
        let grant = |channel| self.grant(&settings, applicant.viewer, socket, channel);
        let grants: Vec<_> = channels.iter().map(grant).collect();
        stream::iter(grants).buffered(at_once).try_collect().await
    }

    /// Waits for what this node must know before it can place a subscriber. The reservation must be kept until then.
    pub async fn prepare(&self, grants: &[Grant], resume: &Resume) -> Result<Reservation> {
        // The cursor may come from a node that is a moment ahead of this one.
        if matches!(resume, Resume::After(_)) && self.hub.head().and_then(|head| resume.within(head)).is_none() {
            self.log.sync().await?;
        }
        let mut reservation = Reservation::new(self.hub.clone());
        self.queue_for_places(grants, &mut reservation).await;
        if let Some(relay) = &self.relay {
            relay.listen(grants, &mut reservation).await;
        }
        Ok(reservation)
    }

    /// Joins the queue of each channel that has a cap on members, and learns from the log who is ahead.
    async fn queue_for_places(&self, grants: &[Grant], reservation: &mut Reservation) {
        let mut is_queued = false;
        for Grant { channel, member } in grants.iter().filter(|grant| !grant.channel.is_large()) {
            if let Some(member) = member {
                reservation.hold(Key::Joining(channel.clone(), member.id.clone()), None);
                is_queued = true;
            }
        }
        if is_queued {
            // While the log is away, this node goes by what it knows: pusher-js never retries a refused subscription.
            self.log.sync().await.ok();
        }
    }

    async fn grant(
        &self,
        settings: &Settings,
        viewer: &Viewer,
        socket: SocketId,
        channel: &ChannelName,
    ) -> Result<Grant> {
        let proof = match &settings.auth_endpoint {
            _ if !channel.is_signed() => Proof::default(),
            Some(endpoint) => {
                let asked = Instant::now();
                // Boxed, so that the thousands of channels that wait, or are public, do not hold room for a request.
                let proof = Box::pin(endpoint.ask(viewer, socket, channel)).await;
                self.metrics.auth_seconds.observe(asked.elapsed().as_secs_f64());
                proof?
            }
            None => {
                let advice = "POST one to /subscribe as auth, or set the app's auth_endpoint";
                return Err(Cause::Forbidden.because(format!("{channel} needs a signature: {advice}")));
            }
        };
        settings.signer.grant(socket, channel.clone(), &proof)
    }
}
