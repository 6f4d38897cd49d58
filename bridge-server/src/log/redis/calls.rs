//! Requests from one node to another, for a POST that reached a node which does not hold its stream.
//!
//! They go by Pub/Sub, because they carry tokens and cookies, and Redis stores nothing that is published.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use parking_lot::Mutex;
use redis::aio::PubSubStream;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::store::{Seat, Store, TIMEOUT};
use crate::{json, log::Call, model::NodeId};

/// Long enough for the other node to ask an auth endpoint and replay a history.
const ANSWER_TIME: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Packet {
    Request { id: u64, from: NodeId, body: String },
    Answer { id: u64, body: String },
}

pub struct Calls {
    seat: Seat,
    incoming: mpsc::Sender<Call>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<String>>>,
}

impl Calls {
    pub(super) fn new(seat: Seat, incoming: mpsc::Sender<Call>) -> Self {
        Self { seat, incoming, waiting: Mutex::default() }
    }

    pub(super) async fn listen(&self) -> Result<PubSubStream> {
        let listen = async {
            let mut connection = self.seat.client.get_async_pubsub().await?;
            connection.subscribe(self.address(self.seat.node)).await?;
            Ok(connection.into_on_message())
        };
        timeout(TIMEOUT, listen).await.context("timed out")?
    }

    pub(super) async fn call(&self, store: Store, node: NodeId, body: String) -> Result<Option<String>> {
        let (id, (reply, answer)) = (rand::random(), oneshot::channel());
        self.waiting.lock().insert(id, reply);
        let _forget = scopeguard::guard((), |()| drop(self.waiting.lock().remove(&id)));
        if !send(store, self.address(node), &Packet::Request { id, from: self.seat.node, body }).await? {
            return Ok(None);
        }
        Ok(Some(timeout(ANSWER_TIME, answer).await.context("the stream's node did not answer")??))
    }

    pub(super) async fn serve(&self, store: &Store, mut inbox: PubSubStream) -> Result<Infallible> {
        while let Some(message) = inbox.next().await {
            match serde_json::from_slice(message.get_payload_bytes()) {
                Ok(Packet::Answer { id, body }) => drop(self.waiting.lock().remove(&id).map(|reply| reply.send(body))),
                Ok(Packet::Request { id, from, body }) => {
                    let (store, caller, (reply, answer)) = (store.clone(), self.address(from), oneshot::channel());
                    self.incoming.send(Call { request: body, reply }).await.ok().context("the app is gone")?;
                    tokio::spawn(async move { send(store, caller, &Packet::Answer { id, body: answer.await? }).await });
                }
                Err(_) => tracing::warn!("ignored a call that this version cannot read"),
            }
        }
        bail!("the connection was closed")
    }

    fn address(&self, node: NodeId) -> String {
        format!("{}node:{}", self.seat.prefix, node.0)
    }
}

/// Returns whether anyone was listening.
async fn send(mut store: Store, address: String, packet: &Packet) -> Result<bool> {
    let listeners: u32 =
        redis::cmd("PUBLISH").arg((address, json::write(packet))).query_async(&mut store.connection).await?;
    Ok(listeners > 0)
}
