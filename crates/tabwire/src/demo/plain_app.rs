//! The proxy's demo: an app with no Tabwire code, whose streams no two tabs could share, and a proxy in front of it.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Query, Request},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Sse, sse::Event},
    routing::{get, post},
};
use futures::{Stream, StreamExt, stream};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tabwire_proxy::{Config, Peer, Proxy};
use tokio::net::TcpListener;

use crate::assets;

const COUNT_INTERVAL: Duration = Duration::from_secs(1);
const WORD_INTERVAL: Duration = Duration::from_millis(120);
const QUESTION_BYTES: usize = 2048;

/// Where the app is served. Each address is an origin of its own, so each has its own six connections.
#[derive(Clone, Serialize)]
pub struct PlainApp {
    pub direct: String,
    pub proxied: String,
}

impl PlainApp {
    /// Serves the app and its proxy on free loopback ports, until the process ends.
    pub async fn start() -> anyhow::Result<Self> {
        let app = Router::new()
            .route("/", get(async |headers: HeaderMap| assets::file(Uri::from_static("/demo/plain/"), headers).await))
            .route("/demo/{*file}", get(assets::file))
            .route("/console/{*file}", get(assets::file))
            .route("/ping", get("pong\n"))
            .route("/counter", get(counter))
            .route("/answer", post(answer))
            .layer(DefaultBodyLimit::max(QUESTION_BYTES));
        let direct = serve(app).await?;

        let proxy = Arc::new(Proxy::new(Config::for_url(direct.parse()?), || None, &mut Registry::default())?);
        let peer = || Peer::new(Ipv4Addr::LOCALHOST.into(), false);
        let forward = move |request: Request| async move { proxy.handle(request, peer()).await };
        let proxied = serve(Router::new().fallback(forward)).await?;
        Ok(Self { direct, proxied })
    }
}

async fn serve(router: Router) -> std::io::Result<String> {
    let listener = TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

#[derive(Deserialize)]
struct Reader {
    tab: String,
}

/// Counts from 1 for each request, with no event ids.
async fn counter(Query(Reader { tab }): Query<Reader>) -> impl IntoResponse {
    paced((1u64..).map(move |count| json!({ "tab": tab, "count": count }).to_string()), COUNT_INTERVAL)
}

#[derive(Deserialize)]
struct Question {
    tab: String,
    question: String,
}

async fn answer(Json(Question { tab, question }): Json<Question>) -> impl IntoResponse {
    let text = format!("Tab {tab} asked: “{question}” This answer comes a word at a time, and no other tab sees it.");
    let words: Vec<_> = text.split_whitespace().map(String::from).collect();
    paced(words.into_iter(), WORD_INTERVAL)
}

/// One event for each text, with a pause before all but the first.
fn paced(
    texts: impl Iterator<Item = String> + Send + 'static,
    pause: Duration,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    Sse::new(stream::iter(texts).enumerate().then(move |(index, text)| async move {
        if index > 0 {
            tokio::time::sleep(pause).await;
        }
        Ok(Event::default().data(text))
    }))
}
