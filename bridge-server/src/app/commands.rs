//! Carries out what a client asks of its open stream, whether it came as a frame or as a POST.

use std::{slice, sync::Arc, time::Instant};

use super::{
    CurrentSettings,
    admission::{Admission, Applicant},
};
use crate::{
    auth::{Grant, Viewer},
    connection::{Command, Publish, Resume, SignIn, Subscribe},
    diagnosis::{AppRefusals, Subject},
    hub::Hub,
    json,
    log::{Follower, Log},
    model::{Event, Message, Signal, code},
    refusal::{Cause, Refusal, Result},
    shard::StreamHandle,
};

pub struct Commands {
    pub(super) settings: CurrentSettings,
    pub(super) admission: Arc<Admission>,
    pub(super) hub: Arc<Hub>,
    pub(super) log: Arc<dyn Log>,
    pub(super) refusals: AppRefusals,
}

/// The library that sends the frames, where that matters.
#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    /// Pusher's Java client. It decrypts any data on an encrypted channel, and throws if that is not ciphertext.
    Java,
    Other,
}

impl Commands {
    /// Answers a frame of Pusher's protocol. A refusal is recorded, and goes down the stream.
    pub async fn answer_frame(&self, stream: &StreamHandle, text: &str, client: Client) {
        let command = match Command::from_frame(text) {
            Ok(command) => command,
            Err(refusal) => return self.refuse_frame(stream, None, refusal, client),
        };
        let outcome = async {
            if matches!(command, Command::Subscribe(_) | Command::SignIn(_)) {
                self.throttle(stream)?;
            }
            self.run(stream, &command, None).await
        };
        if let Err(refusal) = outcome.await {
            self.refuse_frame(stream, Some(&command), refusal, client);
        }
    }

    /// With a `viewer` the command came as a POST, which can do two things that pusher-js does for itself: ask the
    /// auth endpoint, and join the channel of the user who signs in.
    pub(super) async fn run(&self, stream: &StreamHandle, command: &Command, viewer: Option<&Viewer>) -> Result<()> {
        match command {
            Command::Subscribe(subscribe) => {
                let grant = self.grant_for(stream, subscribe, viewer).await?;
                self.subscribe(stream, grant, subscribe.last_event_id.as_deref()).await?;
            }
            Command::Unsubscribe(unsubscribe) => stream.lock()?.subscriber(stream.id).unsubscribe(&unsubscribe.channel),
            Command::SignIn(SignIn { auth, user_data, last_event_id }) => {
                let user =
                    self.settings.load().signer.user(stream.socket, auth.as_deref().unwrap_or_default(), user_data)?;
                let grant = Grant { channel: user.channel.clone(), member: None };
                stream.lock()?.subscriber(stream.id).sign_in(user)?;
                if viewer.is_some() {
                    self.subscribe(stream, grant, last_event_id.as_deref()).await?;
                }
            }
            Command::Publish(publish) => self.client_event(stream, publish).await?,
            Command::Ping => stream.lock()?.send(stream.id, Message::Pong),
            Command::Pong => {}
        }
        Ok(())
    }

    pub(super) fn throttle(&self, stream: &StreamHandle) -> Result<()> {
        stream.lock()?.stream(stream.id).throttle(self.settings.load().limits.posts_per_second, Instant::now())
    }

    pub(super) fn record_refusal(&self, stream: &StreamHandle, command: Option<&Command>, refusal: &Refusal) {
        let known = stream.lock().ok().and_then(|mut locked| locked.stream(stream.id).user_id().cloned());
        let stated = command.and_then(Command::identity).and_then(|json| Subject::claiming(json).user);
        let subject = Subject {
            socket: Some(stream.socket.to_string()),
            user: stated.or(known.map(|user| user.to_string())),
            channel: command.and_then(Command::channel).map(str::to_owned),
        };
        self.refusals.record(refusal, subject);
    }

    fn refuse_frame(&self, stream: &StreamHandle, command: Option<&Command>, refusal: Refusal, client: Client) {
        self.record_refusal(stream, command, &refusal);
        let Ok(mut locked) = stream.lock() else { return };
        if let Some(Command::Subscribe(Subscribe { channel, .. })) = command {
            let is_harmful = client == Client::Java && channel.starts_with("private-encrypted-");
            let channel = (!is_harmful).then(|| channel.clone());
            locked.send(stream.id, Message::SubscriptionRefused { channel, refusal: refusal.clone() });
        }
        let code = (refusal.cause == Cause::RateLimited).then_some(code::RATE_LIMITED);
        locked.send(stream.id, Message::Error { code, message: refusal.message });
    }

    async fn grant_for(&self, stream: &StreamHandle, subscribe: &Subscribe, viewer: Option<&Viewer>) -> Result<Grant> {
        let channel = subscribe.channel.parse()?;
        let Some(viewer) = viewer.filter(|_| subscribe.proof.auth.is_none()) else {
            return self.settings.load().signer.grant(stream.socket, channel, &subscribe.proof);
        };
        let budget = stream.lock()?.connection().budget.clone();
        let applicant = Applicant { viewer, budget: &budget };
        Ok(self.admission.authorise(applicant, stream.socket, &[channel]).await?.remove(0))
    }

    async fn subscribe(&self, stream: &StreamHandle, grant: Grant, last_event_id: Option<&str>) -> Result<()> {
        let grant = grant.for_user(stream.lock()?.stream(stream.id).user())?;
        let resume = match Resume::parse(last_event_id) {
            Resume::Fresh => self.resume_websocket(stream, &grant)?,
            given => given,
        };
        let _reservation = self.admission.prepare(slice::from_ref(&grant), &resume).await?;
        stream.connection.room().await?;
        stream.lock()?.subscriber(stream.id).subscribe(grant, &resume)
    }

    /// A WebSocket has no cursors of its own, but goes on from where the bridge told it to reconnect.
    fn resume_websocket(&self, stream: &StreamHandle, Grant { channel, member }: &Grant) -> Result<Resume> {
        let mut locked = stream.lock()?;
        let stream = locked.stream(stream.id);
        let seat = stream.seat(channel, member.as_ref().map(|member| &member.id));
        Ok(match stream.take_place(&seat, Instant::now()) {
            Some(Some(cursor)) => Resume::After(self.settings.load().rules.sealer.id_on(cursor, channel)),
            Some(None) => Resume::Lost,
            // It may be one of those that were told to reconnect, with another address or without its sign-in.
            None if stream.fingerprint().is_some() && self.hub.expects_returns(Some(channel)) => Resume::Lost,
            None => Resume::Fresh,
        })
    }

    async fn client_event(&self, stream: &StreamHandle, Publish { channel, event, data }: &Publish) -> Result<()> {
        let settings = self.settings.load_full();
        let data = json::data_text(data.as_deref());
        let event = Event::parse(channel.clone(), event, data.into(), settings.limits.event_bytes)?;
        if !settings.config.client_events {
            return Err(Cause::Forbidden.because("client events are off for this app; set client_events = true"));
        }
        let event = stream.lock()?.stream(stream.id).client_event(event, Instant::now())?;
        self.hub.room().await;
        self.log.signal(Signal::ClientEvent(event)).await
    }
}
