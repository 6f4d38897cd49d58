//! Events that one subscriber sends to the others.

use std::time::Instant;

use tabwire_webhooks::Kind;

use super::{Effect, Hub, Outlet, SessionId, Signal};
use crate::{
    event::Event,
    refusal::{Cause, Result},
};

const PER_SECOND: u32 = 10;

impl<O: Outlet> Hub<O> {
    pub fn client_event(&mut self, id: SessionId, event: Event, now: Instant) -> Result<()> {
        let slot = self.slot(id)?;
        let (session, channel) = (&mut self.sessions[slot], &event.channel);
        if !self.rules.client_events {
            return Err(Cause::Forbidden.because("client events are off for this app; set client_events = true"));
        }
        if !event.name.starts_with("client-") {
            return Err(Cause::BadRequest.because("a client event's name must start with client-"));
        }
        if !channel.is_signed() {
            return Err(Cause::Forbidden.because("client events need a private or presence channel"));
        }
        if !session.is_on(channel) {
            return Err(Cause::Forbidden.because(format!("this connection is not subscribed to {channel}")));
        }
        session.client_events.take(PER_SECOND, "client events", now)?;
        let event = Event { except: Some(session.socket), user_id: session.member_id(channel).cloned(), ..event };
        self.effects.push_back(Effect::Signal(Signal::ClientEvent(event)));
        Ok(())
    }

    pub(super) fn apply_client_event(&mut self, event: Event) {
        if let Some(sender) = event.except {
            let kind = Kind::ClientEvent {
                event: event.name.to_string(),
                data: event.data.to_string(),
                socket_id: sender.to_string(),
                user_id: event.user_id.as_deref().map(str::to_owned),
            };
            self.notice(&event.channel, kind);
        }
        self.send_event(event, None);
    }
}
