//! Carries out what a client asks of its open stream, whether it came as a frame or as a POST.

use std::time::Instant;

use super::{App, authorise::Applicant};
use crate::{
    auth::{Grant, Viewer},
    connection::{Command, Publish, Resume, SignIn, Subscribe},
    diagnosis::Subject,
    json,
    log::Follower,
    model::{Event, Message, Signal, code},
    refusal::{Cause, Refusal, Result},
    shard::StreamHandle,
};

/// The library that sends the frames, where that matters.
#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    /// Pusher's Java client. It decrypts any data on an encrypted channel, and throws if that is not ciphertext.
    Java,
    Other,
}

impl App {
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
            Command::Unsubscribe(unsubscribe) => stream.lock()?.unsubscribe(stream.id, &unsubscribe.channel),
            Command::SignIn(SignIn { auth, user_data, last_event_id }) => {
                let user =
                    self.settings().signer.user(stream.socket, auth.as_deref().unwrap_or_default(), user_data)?;
                let grant = Grant { channel: user.channel.clone(), member: None };
                stream.lock()?.sign_in(stream.id, user)?;
                if viewer.is_some() {
                    self.subscribe(stream, grant, last_event_id.as_deref()).await?;
                }
            }
            Command::Publish(publish) => self.client_event(stream, publish).await?,
            Command::Ping => stream.lock()?.connection().send(stream.id, Message::Pong),
            Command::Pong => {}
        }
        Ok(())
    }

    pub(super) fn throttle(&self, stream: &StreamHandle) -> Result<()> {
        stream.lock()?.stream(stream.id).throttle(self.settings().limits.posts_per_second, Instant::now())
    }

    pub(super) fn record_refused_command(&self, stream: &StreamHandle, command: Option<&Command>, refusal: &Refusal) {
        let known = stream.lock().ok().and_then(|mut locked| locked.stream(stream.id).user_id().cloned());
        let claimed = command.and_then(Command::identity).and_then(|json| Subject::claiming(json).user);
        let subject = Subject {
            socket: Some(stream.socket.to_string()),
            user: claimed.or(known.map(|user| user.to_string())),
            channel: command.and_then(Command::channel).map(str::to_owned),
        };
        self.refusals.record(refusal, subject);
    }

    fn refuse_frame(&self, stream: &StreamHandle, command: Option<&Command>, refusal: Refusal, client: Client) {
        self.record_refused_command(stream, command, &refusal);
        let Ok(mut locked) = stream.lock() else { return };
        if let Some(Command::Subscribe(Subscribe { channel, .. })) = command {
            let is_harmful = client == Client::Java && channel.starts_with("private-encrypted-");
            let channel = (!is_harmful).then(|| channel.clone());
            locked.connection().send(stream.id, Message::SubscriptionRefused { channel, refusal: refusal.clone() });
        }
        let code = (refusal.cause == Cause::RateLimited).then_some(code::RATE_LIMITED);
        locked.connection().send(stream.id, Message::Error { code, message: refusal.message });
    }

    async fn grant_for(&self, stream: &StreamHandle, subscribe: &Subscribe, viewer: Option<&Viewer>) -> Result<Grant> {
        let channel = subscribe.channel.parse()?;
        let Some(viewer) = viewer.filter(|_| subscribe.proof.auth.is_none()) else {
            return self.settings().signer.grant(stream.socket, channel, &subscribe.proof);
        };
        let requests = stream.lock()?.connection().budget.auth_requests();
        let applicant = Applicant { viewer, socket: stream.socket, requests: &requests };
        Ok(self.authorise(applicant, &[channel]).await?.remove(0))
    }

    async fn subscribe(&self, stream: &StreamHandle, grant: Grant, last_event_id: Option<&str>) -> Result<()> {
        let resume = Resume::parse(last_event_id);
        let grant = grant.for_user(stream.lock()?.stream(stream.id).user())?;
        let _interest = self.prepare(std::slice::from_ref(&grant), resume).await?;
        stream.connection.room().await?;
        stream.lock()?.subscribe(stream.id, grant, resume)
    }

    async fn client_event(&self, stream: &StreamHandle, Publish { channel, event, data }: &Publish) -> Result<()> {
        let settings = self.settings();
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
