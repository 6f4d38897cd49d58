//! A request's body on its way to the app, and whom the request is waiting for.

use std::{
    future::pending,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::failure::{Failure, Unreachable};

/// Fails if the visitor sends nothing for too long.
pub struct Upload {
    body: Body,
    progress: Progress,
    patience: Duration,
    stall: Option<Pin<Box<Sleep>>>,
}

#[derive(Clone)]
pub struct Progress(Arc<Mutex<Stage>>);

#[derive(Clone, Copy)]
enum Stage {
    AwaitingVisitor,
    /// The app has yet to take what it was given at this time.
    AwaitingApp(Instant),
    Sent(Instant),
    Failed(Unreachable),
}

impl Upload {
    pub fn new(body: Body, patience: Duration) -> Self {
        let stage = if body.is_end_stream() { Stage::Sent } else { Stage::AwaitingApp };
        Self { body, progress: Progress(Arc::new(Mutex::new(stage(Instant::now())))), patience, stall: None }
    }

    pub fn without_body(&self) -> Self {
        Self { body: Body::empty(), progress: self.progress(), patience: self.patience, stall: None }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, progress, patience, stall } = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else {
            progress.set(Stage::AwaitingVisitor);
            ready!(stall.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(cx));
            progress.set(Stage::Failed(Unreachable::UploadStalled));
            return Poll::Ready(Some(Err(axum::Error::new(io::Error::from(io::ErrorKind::TimedOut)))));
        };
        *stall = None;
        progress.set(match &frame {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => Stage::AwaitingApp(Instant::now()),
            Some(Ok(_)) | None => Stage::Sent(Instant::now()),
            Some(Err(_)) => Stage::Failed(Unreachable::UploadBroken),
        });
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Progress {
    pub fn is_sent(&self) -> bool {
        matches!(self.get(), Stage::Sent(_))
    }

    /// What the visitor did wrong, for which the app is not to blame.
    pub fn failure(&self) -> Option<Failure> {
        let Stage::Failed(kind) = self.get() else { return None };
        Some(Failure { kind, cause: String::new() })
    }

    /// Ends when the app has kept the request waiting for this long. Time spent waiting for the visitor does not count.
    pub async fn overdue(&self, limit: Option<Duration>) -> Failure {
        let Some(limit) = limit else { return pending().await };
        loop {
            match self.get() {
                Stage::AwaitingApp(since) | Stage::Sent(since) if since.elapsed() >= limit => {
                    return Failure::late(limit);
                }
                Stage::AwaitingApp(since) | Stage::Sent(since) => sleep_until(since + limit).await,
                Stage::AwaitingVisitor | Stage::Failed(_) => sleep(limit).await,
            }
        }
    }

    fn get(&self) -> Stage {
        *self.0.lock()
    }

    fn set(&self, stage: Stage) {
        *self.0.lock() = stage;
    }
}
