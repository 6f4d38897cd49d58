//! Opens connections, for whichever transport asks.

use std::{sync::Arc, time::Instant};

use super::admission::{Admission, Applicant};
use crate::{
    auth::Viewer,
    connection::{Budget, SharedBudgets, StreamRequest},
    diagnosis::{AppRefusals, Subject},
    hub::Hub,
    log::Log,
    model::{Fingerprint, Signal},
    refusal::Result,
    shard::{DIRECT, Handle, Locked, Opening, Shards, StreamHandle},
    transport::{Format, Transport},
};

pub struct Opener {
    pub(super) admission: Arc<Admission>,
    pub(super) hub: Arc<Hub>,
    pub(super) log: Arc<dyn Log>,
    pub(super) shards: Arc<Shards>,
    pub(super) budgets: Arc<SharedBudgets>,
    pub(super) refusals: AppRefusals,
}

impl Opener {
    /// The requests that name the same connection get the same budget.
    pub fn budget(&self, connection: Option<u128>) -> Budget {
        self.budgets.of(connection)
    }

    /// Opens an event stream that is a response of its own. A refusal is recorded.
    pub async fn stream(
        &self,
        query: &str,
        last_event_id: Option<&str>,
        viewer: &Viewer,
        budget: Budget,
    ) -> Result<Handle> {
        let opened = async {
            let request = StreamRequest::parse(query, last_event_id)?;
            let applicant = Applicant { viewer, budget: &budget };
            let (opening, _reservation) = self.admission.admit(DIRECT, request, applicant).await?;
            self.connection(Transport::Sse, budget, |connection| connection.open_stream(opening))
        };
        opened.await.inspect_err(|refusal| self.refusals.record(refusal, subject_of(query)))
    }

    /// A refusal is recorded.
    pub fn link(&self, budget: Budget) -> Result<Handle> {
        let opened = self.shards.open(Transport::Link, budget);
        opened.inspect_err(|refusal| self.refusals.record(refusal, Subject::default()))
    }

    /// Opens a stream of every event on the channels with this prefix.
    pub fn tap(&self, prefix: String) -> Result<Handle> {
        self.connection(Transport::Sse, Budget::default(), |connection| connection.open_tap(prefix))
    }

    /// The caller has it [follow on](Self::follow_on), reads it, and ends it.
    pub fn websocket(&self, client: Fingerprint) -> Result<StreamHandle> {
        let opening = Opening::direct(Format::WebSocket, self.hub.generation());
        let socket = opening.socket;
        let connection = self.connection(Transport::WebSocket, Budget::default(), |connection| {
            connection.open_stream(opening)?;
            connection.stream(DIRECT).set_fingerprint(client);
            Ok(())
        })?;
        Ok(StreamHandle { connection, id: DIRECT, socket })
    }

    /// If the bridge has just told one of this client's WebSockets to reconnect, the new one takes over its places.
    /// Returns whether it must sign in to get them all.
    pub async fn follow_on(&self, stream: &StreamHandle, client: Fingerprint) -> bool {
        if !self.hub.expects_returns(None) {
            return false;
        }
        // Another node may have left the bookmark a moment ago.
        self.log.sync().await.ok();
        let Some(places) = self.hub.places(client) else { return false };
        let needs_sign_in = places.need_sign_in;
        if let Ok(mut locked) = stream.lock() {
            locked.stream(stream.id).follow_on(places, Instant::now());
        }
        self.log.signal(Signal::Returned(client)).await.ok();
        needs_sign_in
    }

    fn connection(
        &self,
        transport: Transport,
        budget: Budget,
        open: impl FnOnce(&mut Locked) -> Result<()>,
    ) -> Result<Handle> {
        let connection = self.shards.open(transport, budget)?;
        let opened = connection.lock().and_then(|mut locked| open(&mut locked));
        opened.inspect_err(|_| connection.close())?;
        Ok(connection)
    }
}

/// Whom the refusal of a stream with this query concerns.
pub(super) fn subject_of(query: &str) -> Subject {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let channels: Vec<_> = pairs.filter(|(key, _)| key == "channel").map(|(_, name)| name).collect();
    Subject { channel: (!channels.is_empty()).then(|| channels.join(" ")), ..Subject::default() }
}
