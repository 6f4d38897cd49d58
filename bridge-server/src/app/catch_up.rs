//! Sends sessions what the history holds for them: the gap, the replay, and cached events.

use std::collections::HashMap;

use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tabwire_webhooks::{Kind, Notice};

use super::App;
use crate::{
    clock,
    hub::{CatchUp, Ending, Message, Resume, SessionId},
    log::{Cached, Page, Range},
    refusal::Result,
    transport::Wire,
};

struct Replay<'a> {
    app: &'a App,
    sessions: &'a [SessionId],
    wire: &'a Wire,
    plan: &'a CatchUp,
}

impl App {
    /// The sessions share the wire. If the history fails they are sent away, with cursors that are still true.
    pub(super) async fn catch_up(&self, sessions: &[SessionId], wire: &Wire, plan: CatchUp) {
        let outcome = Replay { app: self, sessions, wire, plan: &plan }.run().await;
        for session in sessions {
            self.hub.with(|hub| match outcome {
                Ok(()) => hub.finish_catch_up(*session, &plan),
                Err(_) => hub.end(*session, Ending::Reconnect),
            });
        }
    }
}

impl Replay<'_> {
    async fn run(&self) -> Result<()> {
        let unknown = match self.plan.resume {
            Resume::After(cursor) => self.events_after(cursor.seq).await?,
            Resume::Fresh | Resume::Lost => self.plan.channels.clone(),
        };
        for channel in unknown.into_iter().filter(ChannelName::is_cached) {
            self.cached_event(channel).await?;
        }
        Ok(())
    }

    /// Returns the channels whose latest event the sessions may lack: those with a gap and nothing after it.
    async fn events_after(&self, mut after: u64) -> Result<Vec<ChannelName>> {
        let CatchUp { channels, until, with_ids, .. } = self.plan;
        let (mut announced, mut unknown) = (HashMap::new(), Vec::new());
        while after < until.seq && self.app.hub.with(|hub| self.sessions.iter().any(|id| hub.outlet(*id).is_ok())) {
            let Page { gaps, events, through } = self
                .app
                .log
                .read(Range { channels: channels.clone(), after, until: until.seq, bytes: 256 << 10 })
                .await?;
            // Trimming can overtake a slow replay, and each new loss is a new gap.
            let new =
                gaps.into_iter().filter(|(channel, lost)| announced.insert(channel.clone(), *lost) != Some(*lost));
            let gaps: Vec<ChannelName> = new.map(|(channel, _)| channel).collect();
            if !gaps.is_empty() {
                unknown.retain(|channel| !gaps.contains(channel));
                unknown.extend_from_slice(&gaps);
                self.send(Message::Gap(gaps)).await;
            }
            for (seq, event) in events {
                unknown.retain(|channel| *channel != event.channel);
                self.send(Message::Event { event, id: with_ids.then_some(Cursor { seq, ..*until }) }).await;
            }
            after = through;
        }
        Ok(unknown)
    }

    async fn cached_event(&self, channel: ChannelName) -> Result<()> {
        match self.app.log.cached(&channel).await? {
            // It is newer than the subscription, so it comes live.
            Some(Cached { seq, .. }) if seq > self.plan.until.seq => {}
            Some(Cached { event, .. }) => self.send(Message::Event { event, id: None }).await,
            None => {
                let sequence = clock::now().as_micros() as u64;
                self.app.webhooks.observe(Notice { sequence, channel: channel.to_string(), kind: Kind::CacheMiss });
                self.send(Message::CacheMiss(channel)).await;
            }
        }
        Ok(())
    }

    async fn send(&self, message: Message) {
        self.wire.room().await;
        self.app.hub.with(|hub| hub.replay(self.sessions, &message));
    }
}
