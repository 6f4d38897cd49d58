//! What the nodes of a cluster ask of each other, and the questions that need an answer from them all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    Post, Posts,
    lookup::{Finder, Findings, Lookup},
};
use crate::{
    json,
    log::{Answers, Call, Log},
    metrics::AppMetrics,
    refusal::{Cause, Result},
};

pub struct Peers {
    pub(super) log: Arc<dyn Log>,
    pub(super) posts: Arc<Posts>,
    pub(super) finder: Finder,
    pub(super) metrics: AppMetrics,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request<P = Post> {
    CountStreams,
    Lookup(String),
    Post(P),
}

impl Peers {
    /// The streams and WebSockets that are open on all nodes. Fails unless every node answers.
    pub async fn count_streams(&self) -> Result<i64> {
        let Some(Answers { asked, answers }) = self.ask_all(Request::CountStreams).await? else {
            return Ok(self.metrics.streams.get());
        };
        if answers.len() < asked {
            return Err(Cause::Unavailable.because("a node did not answer"));
        }
        answers.iter().map(|answer| json::parse::<Result<i64>>("another node's answer", answer)?).sum()
    }

    /// An empty text gives all the latest refusals. It answers with what it can get, since it is needed most when
    /// something is broken.
    pub async fn look_up(&self, text: &str) -> Lookup {
        let alone = |nodes| Lookup::of(nodes, [self.finder.find(text)]);
        match self.ask_all(Request::Lookup(text.into())).await {
            Ok(Some(Answers { asked, answers })) if !answers.is_empty() => {
                let read = |answer: &String| serde_json::from_str::<Result<Findings>>(answer).ok()?.ok();
                Lookup::of(asked, answers.iter().filter_map(read))
            }
            Ok(None) => alone(1),
            // There is a cluster, of which at least one node cannot be heard.
            _ => alone(2),
        }
    }

    pub(super) async fn answer_all(self: Arc<Self>, mut calls: mpsc::Receiver<Call>) {
        while let Some(Call { request, reply }) = calls.recv().await {
            let peers = self.clone();
            tokio::spawn(async move { reply.send(json::write(&peers.answer(request).await)).ok() });
        }
    }

    async fn ask_all(&self, request: Request) -> Result<Option<Answers>> {
        self.log.call_all(json::write(&request)).await
    }

    async fn answer(&self, request: String) -> Result<Value> {
        match json::parse::<Request>("another node's request", request)? {
            Request::CountStreams => Ok(json!(self.metrics.streams.get())),
            Request::Lookup(text) => Ok(json!(self.finder.find(&text))),
            Request::Post(post) => self.posts.clone().post(post).await,
        }
    }
}
