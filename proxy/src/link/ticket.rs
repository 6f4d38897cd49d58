//! A request that names a link, from its arrival to the end of the body that the link carries for it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderName},
    response::Response,
};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use tabwire_protocol::proxy_link::{Answer, Ending, StreamId, header};
use tokio::{sync::oneshot, time::sleep};

use super::{
    Denial, LinkId, Links, answer,
    routes::number,
    state::{Cancelled, Link},
};
use crate::{upload::hold_until_sent, upstream::Unreachable};

/// How long a request may keep one of the browser's six connections while the app sends no head.
const HEAD_PATIENCE: Duration = Duration::from_millis(500);

type AppAnswer = Result<Response, Unreachable>;

/// A request from a gateway.
pub struct Ticket {
    /// Absent if the link is not here or is full. The answer then goes back whole.
    stream: Option<Stream>,
}

/// A stream's place on its link, which is given up on drop.
struct Stream {
    link: Arc<Link>,
    id: StreamId,
    cancelled: Cancelled,
    ending: Option<Ending>,
}

impl Ticket {
    pub(crate) fn take(links: &Links, headers: &mut HeaderMap) -> Option<Self> {
        if !headers.keys().any(|name| name.as_str().starts_with("tabwire-")) {
            return None;
        }
        let stream = headers.contains_key(header::LINK).then(|| Stream::open(links, headers));
        for name in [header::LINK, header::STREAM, header::RECEIVED, header::EXPECT] {
            headers.remove(name);
        }
        restore_client_hints(headers);
        let stream = stream?;
        if let Err(denial) = stream {
            links.refuse(denial);
        }
        // Another site's request is treated as if it named no link.
        (!matches!(stream, Err(Denial::OtherSite))).then(|| Self { stream: stream.ok() })
    }

    /// Answers for a server in this process, whose responses set no cookies.
    pub async fn carry(self, response: impl Future<Output = Response> + Send + 'static) -> Response {
        self.answer(response.map(Ok).boxed(), async {}, "/".into()).await
    }

    /// Answers for an app that `send` asks.
    pub(crate) async fn forward<F>(self, request: Request, send: impl FnOnce(Request) -> F) -> Response
    where
        F: Future<Output = AppAnswer> + Send + 'static,
    {
        let path = request.uri().path().into();
        let (uploading, uploaded) = oneshot::channel::<Infallible>();
        let request = request.map(|body| hold_until_sent(body, uploading));
        self.answer(send(request).boxed(), uploaded, path).await
    }

    async fn answer(self, mut asked: BoxFuture<'static, AppAnswer>, uploaded: impl Future, path: String) -> Response {
        let Some(stream) = self.stream else { return settle(asked.await, None) };
        // Ending the exchange any sooner would cut off the request's own body.
        let patience = async {
            uploaded.await;
            sleep(HEAD_PATIENCE).await;
        };
        tokio::select! {
            answer = &mut asked => settle(answer, Some(stream)),
            () = patience => {
                tokio::spawn(stream.answer_late(asked, path));
                answer::notice(Answer::Pending)
            }
        }
    }
}

impl Stream {
    fn open(links: &Links, headers: &HeaderMap) -> Result<Self, Denial> {
        let link = links.find(LinkId::of(headers)?)?;
        let id = number(headers, header::STREAM)?;
        Ok(Self { cancelled: link.open_stream(id)?, link, id, ending: None })
    }

    async fn answer_late(mut self, asked: BoxFuture<'static, AppAnswer>, path: String) -> Option<()> {
        let answer = tokio::select! {
            answer = asked => answer,
            _ = &mut self.cancelled => return None,
        };
        let collector = self.link.announce(self.id).await.ok()?;
        let mut response = settle(answer, Some(self));
        answer::readdress(response.headers_mut(), &path);
        collector.send(response).ok()
    }

    async fn carry(mut self, body: Body) {
        let mut chunks = body.into_data_stream();
        let copy = async {
            while let Some(chunk) = chunks.next().await {
                let Ok(chunk) = chunk else { return Ending::Broken };
                self.link.send(self.id, &chunk).await;
            }
            Ending::Complete
        };
        self.ending = tokio::select! {
            ending = copy => Some(ending),
            _ = &mut self.cancelled => None,
        };
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.close_stream(self.id, self.ending);
    }
}

/// Gives the gateway its answer, and starts to carry the body if it is a stream.
fn settle(answer: AppAnswer, stream: Option<Stream>) -> Response {
    let Ok(response) = answer else { return answer::notice(Answer::Unreachable) };
    let (response, body) = answer::split(response, stream.is_some());
    if let Some((stream, body)) = stream.zip(body) {
        tokio::spawn(stream.carry(body));
    }
    response
}

fn restore_client_hints(headers: &mut HeaderMap) {
    let renamed = headers.keys().filter(|name| name.as_str().starts_with(header::APP_PREFIX));
    for name in renamed.cloned().collect::<Vec<_>>() {
        let value = headers.remove(&name).expect("the name was just listed");
        let own_name = &name.as_str()[header::APP_PREFIX.len()..];
        if own_name.starts_with(header::HINT_PREFIX) {
            headers.insert(HeaderName::try_from(own_name).expect("it is part of a name"), value);
        }
    }
}
