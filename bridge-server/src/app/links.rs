//! The streams that a gateway attaches to its link. Each takes the same path as a direct stream.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use tabwire_protocol::link::{Attach, Changes, MAX_ATTACHES, Outcome, Refused};
use tokio::time::timeout;

use super::{
    CurrentSettings,
    admission::{Admission, Applicant},
    opener::subject_of,
};
use crate::{
    auth::Viewer,
    connection::StreamRequest,
    diagnosis::AppRefusals,
    model::Token,
    refusal::{Cause, Result},
    shard::Handle,
    transport::refused_stream,
};

/// How long a link's replays wait for the rest of a POST's streams. After a cut they all want the same events.
const GATHERING_TIME: Duration = Duration::from_millis(250);

pub struct Links {
    pub settings: CurrentSettings,
    pub admission: Arc<Admission>,
    pub refusals: AppRefusals,
}

impl Links {
    /// It must be run to its end. No stream waits for another's authorisation.
    pub async fn change(&self, link: &Handle, changes: Changes, viewer: &Viewer) -> Result<Outcome> {
        let budget = {
            let mut locked = link.lock()?;
            locked.link().throttle(self.settings.load().limits.posts_per_second, Instant::now())?;
            if changes.attach.len() > MAX_ATTACHES {
                return Err(Cause::TooLarge.because(format!("a POST may attach {MAX_ATTACHES} streams at most")));
            }
            for id in changes.detach {
                locked.link().cancel(id);
                locked.remove_stream(id);
            }
            locked.link().gathering += 1;
            locked.connection().budget.clone()
        };
        let applicant = Applicant { viewer, budget: &budget };
        let attempts: FuturesUnordered<_> =
            changes.attach.into_iter().map(|attach| self.attempt(link, attach, applicant)).collect();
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
    async fn attempt(&self, link: &Handle, attach: Attach, applicant: Applicant<'_>) -> Option<Refused> {
        let refusal = self.attach(link, &attach, applicant).await.err()?;
        self.refusals.record(&refusal, subject_of(&attach.query));
        let (status, content_type, body) = refused_stream(&refusal);
        Some(Refused { stream: attach.stream, status, content_type: content_type.into(), body })
    }

    async fn attach(&self, link: &Handle, attach: &Attach, applicant: Applicant<'_>) -> Result<()> {
        let limits = self.settings.load().limits;
        limits.check_url(&attach.query)?;
        let request = StreamRequest::parse(&attach.query, attach.last_event_id.as_deref())?;
        link.lock()?.connection().reserve(attach.stream, request.channels.len(), &limits)?;
        let admitted = self.admission.admit(attach.stream, request, applicant).await;
        link.room().await?;
        let mut locked = link.lock()?;
        let is_still_wanted = locked.link().release(attach.stream);
        let (opening, _reservation) = admitted?;
        let opened = if is_still_wanted { locked.open_stream(opening) } else { Ok(()) };
        drop(locked);
        opened
    }
}
