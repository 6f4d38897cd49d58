//! Links, and the streams that a gateway attaches to them. Each takes the same path as a direct stream.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use tabwire_protocol::link::{Attach, Changes, MAX_ATTACHES, Outcome, Refused};
use tokio::{sync::Semaphore, time::timeout};

use super::App;
use crate::{
    auth::Viewer,
    connection::StreamRequest,
    diagnosis::Subject,
    model::Token,
    refusal::{Cause, Result},
    shard::Handle,
    transport::{Transport, refused_stream},
};

/// How long a link's replays wait for the rest of a POST's streams. After a cut they all want the same events.
const GATHERING_TIME: Duration = Duration::from_millis(250);

impl App {
    /// A refusal is recorded.
    pub fn open_link(&self) -> Result<Handle> {
        self.shards.open(Transport::Link).inspect_err(|refusal| self.refusals.record(refusal, Subject::default()))
    }

    /// It must be run to its end. No stream waits for another's authorisation.
    pub(super) async fn change_link(&self, link: &Handle, changes: Changes, viewer: &Viewer) -> Result<Outcome> {
        let requests = {
            let mut locked = link.lock()?;
            locked.link().throttle(self.settings().limits.posts_per_second, Instant::now())?;
            if changes.attach.len() > MAX_ATTACHES {
                return Err(Cause::TooLarge.because(format!("a POST may attach {MAX_ATTACHES} streams at most")));
            }
            for id in changes.detach {
                locked.link().cancel(id);
                locked.remove_stream(id);
            }
            locked.link().gathering += 1;
            locked.connection().budget.auth_requests()
        };
        let attempts: FuturesUnordered<_> =
            changes.attach.into_iter().map(|attach| self.attempt(link, attach, viewer, &requests)).collect();
        let mut attempts = pin!(attempts.collect::<Vec<_>>());
        let early = timeout(GATHERING_TIME, &mut attempts).await;
        link.lock()?.link().gathering -= 1;
        let refusals = match early {
            Ok(refusals) => refusals,
            Err(_) => tokio::select! {
                refusals = attempts => refusals,
                () = link.closed() => return Err(Token::gone()),
            },
        };
        let mut refused: Vec<Refused> = refusals.into_iter().flatten().collect();
        refused.sort_by_key(|refused| refused.stream);
        Ok(Outcome { refused })
    }

    /// Gives the response that a direct request would have had, if that is a refusal.
    async fn attempt(&self, link: &Handle, attach: Attach, viewer: &Viewer, requests: &Semaphore) -> Option<Refused> {
        let refusal = self.attach(link, &attach, viewer, requests).await.err()?;
        self.record_refused_stream(&refusal, &attach.query);
        let (status, content_type, body) = refused_stream(&refusal);
        Some(Refused { stream: attach.stream, status, content_type: content_type.into(), body })
    }

    async fn attach(&self, link: &Handle, attach: &Attach, viewer: &Viewer, requests: &Semaphore) -> Result<()> {
        let limits = self.settings().limits;
        limits.check_url(&attach.query)?;
        let request = StreamRequest::parse(&attach.query, attach.last_event_id.as_deref())?;
        link.lock()?.connection().reserve(attach.stream, request.channels.len(), &limits)?;
        let admitted = self.admit(attach.stream, request, viewer, requests).await;
        link.room().await?;
        let mut locked = link.lock()?;
        let is_still_wanted = locked.link().release(attach.stream);
        let (opening, _interest) = admitted?;
        let opened = if is_still_wanted { locked.open_stream(opening) } else { Ok(()) };
        drop(locked);
        opened
    }
}
