//! Links, and the streams that a gateway attaches to them. Each takes the same path as a direct stream.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tabwire_protocol::link::{Attach, Changes, MAX_ATTACHES, Outcome, Refused, StreamId};

use super::{App, StreamRequest};
use crate::{
    auth::Viewer,
    hub::{CatchUp, SessionId},
    ids::Token,
    refusal::{Cause, Result},
    transport::{Link, Port, Transport, Wire, refused_stream},
};

/// How many of one POST's streams are authorised at once.
const AUTH_CONCURRENCY: usize = 16;

impl App {
    pub fn open_link(self: &Arc<Self>) -> Result<Arc<Wire>> {
        let mut links = self.links.lock();
        self.limits.check_app_connections(links.len())?;
        let wire = self.wire(Transport::Link)?;
        let link = Link::open(wire.clone(), Token::new(self.node, links.vacant_key(), rand::random()));
        let (app, slot) = (self.clone(), links.insert(link.clone()));
        tokio::spawn(async move {
            link.wire().closed().await;
            app.links.lock().remove(slot);
            let sessions = link.dissolve();
            app.hub.with(|hub| sessions.for_each(|session| hub.close(session)));
        });
        Ok(wire)
    }

    pub(super) async fn change_link(
        self: &Arc<Self>,
        token: Token,
        changes: Changes,
        viewer: &Viewer,
    ) -> Result<Outcome> {
        let link = self.links.lock().get(token.slot as usize).filter(|link| link.token == token).cloned();
        let link = link.ok_or_else(Token::gone)?;
        link.throttle(self.limits.posts_per_second)?;
        if changes.attach.len() > MAX_ATTACHES {
            return Err(Cause::TooLarge.because(format!("a POST may attach {MAX_ATTACHES} streams at most")));
        }
        let detached: Vec<SessionId> = changes.detach.into_iter().filter_map(|stream| link.detach(stream)).collect();
        self.hub.with(|hub| detached.into_iter().for_each(|session| hub.close(session)));

        let attempt = async |attach: Attach| (attach.stream, self.attach(&link, attach, viewer).await);
        let attempts: Vec<_> = changes.attach.into_iter().map(attempt).collect();
        let attempts: Vec<_> = stream::iter(attempts).buffer_unordered(AUTH_CONCURRENCY).collect().await;
        let (mut outcome, mut groups) = (Outcome::default(), Vec::<(CatchUp, Vec<SessionId>)>::new());
        for (stream, attempt) in attempts {
            match attempt {
                Ok((_, None)) => {}
                // After a cut, the tabs on one URL all want the same replay. It crosses the link once.
                Ok((session, Some(plan))) => match groups.iter_mut().find(|(other, _)| *other == plan) {
                    Some((_, sessions)) => sessions.push(session),
                    None => groups.push((plan, vec![session])),
                },
                Err(refusal) => {
                    let (status, content_type, body) = refused_stream(&refusal);
                    outcome.refused.push(Refused { stream, status, content_type: content_type.into(), body });
                }
            }
        }
        let app = self.clone();
        tokio::spawn(async move {
            for (plan, sessions) in groups {
                app.catch_up(&sessions, link.wire(), plan).await;
            }
        });
        Ok(outcome)
    }

    async fn attach(&self, link: &Arc<Link>, attach: Attach, viewer: &Viewer) -> Result<(SessionId, Option<CatchUp>)> {
        let stream: StreamId = attach.stream;
        self.limits.check_url(&attach.query)?;
        let request = StreamRequest::parse(&attach.query, attach.last_event_id.as_deref())?;
        link.reserve(stream, self.limits.streams_per_link)?;
        let opened = async {
            let admitted = self.admit(request, viewer).await?;
            link.wire().room().await;
            self.open(Port::Linked(link.clone(), stream, admitted.format), admitted)
        };
        let (session, catch_up) = opened.await.inspect_err(|_| _ = link.detach(stream))?;
        if !link.fill(stream, session) {
            self.hub.with(|hub| hub.close(session));
        }
        Ok((session, catch_up))
    }
}
