//! Reads a request's body within its limits of size and time.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use futures::StreamExt;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    config::Limits,
    refusal::{Cause, Result},
};

/// Closing on a client that is still sending would reset the connection before it reads the refusal.
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// The bytes of all the bodies that are arriving at once. A body is read before anything is known of its sender.
static ARRIVING: Semaphore = Semaphore::const_new(256 << 20);

pub async fn read_body(body: Body, limits: &Limits) -> Result<Bytes> {
    let limit = limits.body_bytes;
    let seconds = limits.request_seconds;
    let declared = body.size_hint().lower();
    let read = async {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let busy = |_| Cause::Unavailable.because("the bridge is receiving too many large bodies at once");
        let mut room = ARRIVING.try_acquire().map_err(busy)?;
        while declared <= limit as u64 && bytes.len() <= limit {
            match chunks.next().await {
                Some(Ok(chunk)) => {
                    room.merge(ARRIVING.try_acquire_many(chunk.len() as u32).map_err(busy)?);
                    bytes.extend_from_slice(&chunk);
                }
                Some(Err(_)) => return Err(Cause::BadRequest.because("the body was cut off")),
                None => return Ok(bytes.into()),
            }
        }
        tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = chunks.next().await {} }));
        Err(Cause::TooLarge.because(format!("the body is larger than limits.body_bytes, {limit}")))
    };
    let late = |_| Cause::Timeout.because(format!("the body took longer than limits.request_seconds, {seconds}"));
    timeout(Duration::from_secs(seconds), read).await.map_err(late)?
}
