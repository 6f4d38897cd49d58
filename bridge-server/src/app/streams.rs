//! Opening streams, for whichever transport asks.

use tabwire_protocol::{channel::ChannelName, link::StreamId};
use tokio::sync::Semaphore;

use super::{
    App,
    authorise::{Applicant, REQUESTS_PER_STREAM},
};
use crate::{
    auth::{Grant, Viewer},
    connection::{Resume, StreamRequest},
    diagnosis::Subject,
    model::SocketId,
    refusal::{Refusal, Result},
    relay::Interest,
    shard::{DIRECT, Handle, Locked, Opening, StreamHandle},
    transport::{Format, Transport},
};

impl App {
    /// Opens an event stream on a connection of its own. A refusal is recorded.
    pub async fn open_stream(&self, query: &str, last_event_id: Option<&str>, viewer: &Viewer) -> Result<Handle> {
        let opened = async {
            let request = StreamRequest::parse(query, last_event_id)?;
            let requests = Semaphore::new(REQUESTS_PER_STREAM);
            let (opening, _interest) = self.admit(DIRECT, request, viewer, &requests).await?;
            self.open_connection(Transport::Sse, |connection| connection.open_stream(opening))
        };
        opened.await.inspect_err(|refusal| self.record_refused_stream(refusal, query))
    }

    /// Opens a stream of every event on the channels with this prefix.
    pub fn open_tap(&self, prefix: String) -> Result<Handle> {
        self.open_connection(Transport::Sse, |connection| connection.open_tap(prefix))
    }

    /// The caller reads the connection, and ends it.
    pub fn open_websocket(&self) -> Result<StreamHandle> {
        let opening = Opening::direct(Format::WebSocket);
        let socket = opening.socket;
        let connection = self.open_connection(Transport::WebSocket, |connection| connection.open_stream(opening))?;
        Ok(StreamHandle { connection, id: DIRECT, socket })
    }

    /// Does all the waiting that comes before a stream can open.
    pub(super) async fn admit(
        &self,
        id: StreamId,
        request: StreamRequest,
        viewer: &Viewer,
        requests: &Semaphore,
    ) -> Result<(Opening, Option<Interest>)> {
        let StreamRequest { channels, format, resume, former } = request;
        self.settings().limits.check_channels_per_stream(channels.len())?;
        let socket = SocketId::generate();
        let channels: Vec<ChannelName> = channels.into_iter().collect();
        let grants = self.authorise(Applicant { viewer, socket, requests }, &channels).await?;
        let grants = grants.into_iter().map(|grant| grant.for_user(None)).collect::<Result<Vec<_>>>()?;
        let interest = self.prepare(&grants, resume).await?;
        Ok((Opening { id, socket, format, former, grants, resume }, interest))
    }

    /// Waits for what this node must know before it can place a subscriber.
    pub(super) async fn prepare(&self, grants: &[Grant], resume: Resume) -> Result<Option<Interest>> {
        // The cursor may come from a node that is a moment ahead of this one.
        if matches!(resume, Resume::After(_)) && self.hub.head().is_none_or(|head| resume.within(head) != resume) {
            self.log.sync().await?;
        }
        match &self.relay {
            Some(relay) => Ok(Some(relay.listen(grants).await)),
            None => Ok(None),
        }
    }

    pub(super) fn record_refused_stream(&self, refusal: &Refusal, query: &str) {
        let pairs = url::form_urlencoded::parse(query.as_bytes());
        let channels: Vec<_> = pairs.filter(|(key, _)| key == "channel").map(|(_, name)| name).collect();
        let channel = (!channels.is_empty()).then(|| channels.join(" "));
        self.refusals.record(refusal, Subject { channel, ..Subject::default() });
    }

    fn open_connection(&self, transport: Transport, open: impl FnOnce(&mut Locked) -> Result<()>) -> Result<Handle> {
        let connection = self.shards.open(transport)?;
        let opened = connection.lock().and_then(|mut locked| open(&mut locked));
        opened.inspect_err(|_| connection.close())?;
        Ok(connection)
    }
}
