//! Opening sessions and acting on them, for whichever transport asks.

use std::{sync::Arc, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;
use serde_json::value::RawValue;
use tabwire_protocol::channel::ChannelName;

use super::App;
use crate::{
    auth::{Grant, Proof, User, Viewer},
    event::Event,
    hub::{CatchUp, Opening, Resume, SessionId},
    ids::SocketId,
    json,
    refusal::{Cause, Result},
    relay::Interest,
    transport::{Format, Port, Transport, Wire},
};

/// How many of one stream's channels are put to the auth endpoint at once.
const AUTH_CONCURRENCY: usize = 4;

/// What the URL and `Last-Event-ID` of a stream ask for.
pub struct StreamRequest {
    channels: IndexSet<ChannelName>,
    format: Format,
    resume: Resume,
}

impl StreamRequest {
    pub fn parse(query: &str, last_event_id: Option<&str>) -> Result<Self> {
        let mut request = Self { channels: IndexSet::new(), format: Format::default(), resume: Resume::Fresh };
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "channel" => drop(request.channels.insert(value.parse()?)),
                "format" => request.format = value.parse()?,
                "last_event_id" => request.resume = Resume::parse(Some(&value)),
                // Cache-busters and the like.
                _ => {}
            }
        }
        // The query's cursor is where the page began; the header's is where it has got to.
        if let header @ (Resume::After(_) | Resume::Lost) = Resume::parse(last_event_id) {
            request.resume = header;
        }
        Ok(request)
    }
}

/// A stream that has passed authorisation.
pub(super) struct Admitted {
    pub format: Format,
    socket: SocketId,
    grants: Vec<Grant>,
    resume: Resume,
    _interest: Option<Interest>,
}

impl App {
    /// Opens a direct stream. Its session lasts until the wire closes.
    pub async fn open_stream(self: &Arc<Self>, request: StreamRequest, viewer: &Viewer) -> Result<Arc<Wire>> {
        let admitted = self.admit(request, viewer).await?;
        self.open_wire(|wire| {
            let (session, catch_up) = self.open(Port::Stream(wire.clone(), admitted.format), admitted)?;
            if let Some(catch_up) = catch_up {
                let (app, wire) = (self.clone(), wire.clone());
                tokio::spawn(async move { app.catch_up(&[session], &wire, catch_up).await });
            }
            Ok(session)
        })
    }

    /// Opens a stream of every event on the channels with this prefix.
    pub fn open_tap(self: &Arc<Self>, prefix: String) -> Result<Arc<Wire>> {
        self.open_wire(|wire| {
            let port = Port::Stream(wire.clone(), Format::Envelope);
            self.hub.with(|hub| hub.open_tap(port, SocketId::generate(), rand::random(), prefix))
        })
    }

    /// The caller closes the session when the socket ends.
    pub fn open_socket(&self, wire: Arc<Wire>) -> Result<SessionId> {
        let (socket, secret) = (SocketId::generate(), rand::random());
        let opening = Opening { outlet: Port::WebSocket(wire), socket, secret, grants: vec![], resume: Resume::Fresh };
        self.hub.with(|hub| hub.open(opening)).map(|(session, _)| session)
    }

    /// Returns once the session is live on the channel.
    pub async fn subscribe(&self, session: SessionId, grant: Grant, resume: Resume) -> Result<()> {
        let (grant, wire) =
            self.hub.with(|hub| Result::<_>::Ok((hub.vet(session, grant)?, hub.outlet(session)?.wire().clone())))?;
        let _interest = self.prepare(std::slice::from_ref(&grant), resume).await?;
        wire.room().await;
        if let Some(catch_up) = self.hub.with(|hub| hub.subscribe(session, grant, resume))? {
            self.catch_up(&[session], &wire, catch_up).await;
        }
        Ok(())
    }

    pub fn sign_in(&self, session: SessionId, auth: &str, user_data: &str) -> Result<User> {
        let user = self.signer.user(session.socket, auth, user_data)?;
        self.hub.with(|hub| hub.sign_in(session, user.clone())).map(|()| user)
    }

    pub fn client_event(
        &self,
        session: SessionId,
        channel: ChannelName,
        name: &str,
        data: Option<&RawValue>,
    ) -> Result<()> {
        let event = Event::parse(channel, name, json::data_text(data).into(), self.limits.event_bytes)?;
        self.log.ready()?;
        self.hub.with(|hub| hub.client_event(session, event, Instant::now()))
    }

    pub(super) async fn admit(&self, request: StreamRequest, viewer: &Viewer) -> Result<Admitted> {
        let StreamRequest { channels, format, resume } = request;
        self.limits.check_channels_per_stream(channels.len())?;
        let socket = SocketId::generate();
        let grant = async |channel| self.authorise(viewer, socket, channel).await?.for_user(None);
        let grants = stream::iter(channels.into_iter().map(grant).collect::<Vec<_>>());
        let grants: Vec<Grant> = grants.buffered(AUTH_CONCURRENCY).try_collect().await?;
        Ok(Admitted { _interest: self.prepare(&grants, resume).await?, format, socket, grants, resume })
    }

    pub(super) fn open(&self, outlet: Port, admitted: Admitted) -> Result<(SessionId, Option<CatchUp>)> {
        let Admitted { socket, grants, resume, .. } = admitted;
        let opening = Opening { outlet, socket, secret: rand::random(), grants, resume };
        self.hub.with(|hub| hub.open(opening))
    }

    /// Gets a viewer's grant from the auth endpoint, if the channel needs one.
    pub(super) async fn authorise(&self, viewer: &Viewer, socket: SocketId, channel: ChannelName) -> Result<Grant> {
        let proof = match &self.auth_endpoint {
            _ if !channel.is_signed() => Proof::default(),
            Some(endpoint) => endpoint.ask(viewer, socket, &channel).await?,
            None => {
                let advice = "POST one to /subscribe as auth, or set the app's auth_endpoint";
                return Err(Cause::Forbidden.because(format!("{channel} needs a signature: {advice}")));
            }
        };
        self.signer.grant(socket, channel, &proof)
    }

    /// Waits for what the hub must know before it can place a subscriber.
    async fn prepare(&self, grants: &[Grant], resume: Resume) -> Result<Option<Interest>> {
        // The cursor may come from a node that is a moment ahead of this one.
        if matches!(resume, Resume::After(_))
            && self.hub.with(|hub| hub.head()).and_then(|h| resume.within(h)).is_none()
        {
            self.log.sync().await?;
        }
        match &self.relay {
            Some(relay) => Ok(Some(relay.listen(grants).await)),
            None => Ok(None),
        }
    }

    fn open_wire(self: &Arc<Self>, open: impl FnOnce(&Arc<Wire>) -> Result<SessionId>) -> Result<Arc<Wire>> {
        let wire = self.wire(Transport::Sse)?;
        let session = open(&wire).inspect_err(|_| wire.close())?;
        let (app, watched) = (self.clone(), wire.clone());
        tokio::spawn(async move {
            watched.closed().await;
            app.hub.with(|hub| hub.close(session));
        });
        Ok(wire)
    }
}
