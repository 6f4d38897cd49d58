//! What other nodes ask of this one.

use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{App, Post};
use crate::{
    json,
    log::Call,
    refusal::{Cause, Result},
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    CountStreams,
    Lookup(String),
    #[serde(untagged)]
    Post(Post),
}

impl App {
    /// The streams and WebSockets that are open on all nodes.
    pub async fn count_streams(self: &Arc<Self>) -> Result<u64> {
        Ok(self.ask_all(Request::CountStreams).await?.iter().filter_map(Value::as_u64).sum())
    }

    /// Fails unless every node answers.
    async fn ask_all(self: &Arc<Self>, request: Request) -> Result<Vec<Value>> {
        let Some(all) = self.log.call_all(json::write(&request)).await? else {
            return Ok(vec![self.clone().answer(request).await?]);
        };
        if all.answers.len() < all.asked {
            return Err(Cause::Unavailable.because("a node did not answer"));
        }
        all.answers.iter().map(|answer| json::parse::<Result<Value>>("another node's answer", answer)?).collect()
    }

    async fn answer(self: Arc<Self>, request: Request) -> Result<Value> {
        match request {
            Request::CountStreams => Ok(json!(self.stream_count())),
            Request::Lookup(text) => Ok(json!(self.findings(&text))),
            Request::Post(post) => self.post(post).await,
        }
    }
}

pub(super) async fn answer_all(app: Weak<App>, mut calls: mpsc::Receiver<Call>) {
    while let Some(Call { request, reply }) = calls.recv().await {
        let Some(app) = app.upgrade() else { return };
        tokio::spawn(async move {
            let answer = async { app.answer(json::parse("another node's request", request)?).await };
            reply.send(json::write(&answer.await)).ok();
        });
    }
}
