//! The body of an app's answer. When it is dropped, its connection goes back to the pool.

use std::{
    error::Error,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::{Request, Response},
};
use hyper::body::{Frame, SizeHint};

use super::{
    Expected,
    connection::{Connection, Source, Unanswered},
    pool::Pool,
    upload::Upload,
};

type OnCut = Box<dyn FnOnce(&(dyn Error + 'static)) + Send>;

pub struct Answer {
    body: Body,
    loan: Option<(Connection, Weak<Pool>)>,
    on_cut: Option<OnCut>,
    cut: Option<axum::Error>,
}

impl Answer {
    pub async fn ask(
        connection: Connection,
        pool: &Arc<Pool>,
        request: Request<Upload>,
        expected: Expected,
    ) -> Result<Response<Self>, Unanswered> {
        let answer = |body, loan| Self { body, loan, on_cut: None, cut: None };
        Ok(connection.send(request, expected).await?.map(|source| match source {
            Source::Hyper(body, connection) => answer(Body::new(body), Some((connection, Arc::downgrade(pool)))),
            Source::Lean(body) => answer(Body::from_stream(body), None),
        }))
    }

    /// `on_cut` is called if the body breaks off.
    pub fn into_body(mut self, on_cut: impl FnOnce(&(dyn Error + 'static)) + Send + 'static) -> Body {
        self.on_cut = Some(Box::new(on_cut));
        Body::new(self)
    }
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some(error) = self.cut.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let error = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Err(error)) => error,
            frame => return Poll::Ready(frame),
        };
        if let Some(on_cut) = self.on_cut.take() {
            on_cut(&error);
        }
        // At an error hyper drops what it has not yet written. One more turn lets the visitor have all that the app sent.
        self.cut = Some(error);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.cut.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Answer {
    /// hyper closes a connection whose answer was not read to its end, and the pool lends none that is not ready.
    fn drop(&mut self) {
        if let Some((connection, pool)) = self.loan.take()
            && let Some(pool) = pool.upgrade()
        {
            pool.put(connection);
        }
    }
}
