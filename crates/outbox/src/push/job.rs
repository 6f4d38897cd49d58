//! What waits in a push service's queue: a message's content as the event, and whom it is for as the note.

use serde::{Deserialize, Serialize};
use tabwire_common::json;

use super::{audience::Audience, content::Content, service::Service};
use crate::{
    error::Result,
    queue::{Delivery, Entry, Handling, Route, Source},
};

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// The devices of these audiences that use the queue's service, and whose ids sort after `after`.
    Audiences {
        audiences: Vec<Audience>,
        after: Option<String>,
    },
    Device(Addressee),
}

#[derive(Serialize, Deserialize)]
pub struct Addressee {
    pub device: String,
    /// Set if the message is for a user. It is then sent only while the device is still theirs.
    pub user: Option<String>,
}

impl Addressee {
    pub fn job(self) -> (Service, Target) {
        (Service::of_device(&self.device), Target::Device(self))
    }
}

pub fn entry(content: &Content, source: Source, jobs: impl IntoIterator<Item = (Service, Target)>) -> Entry {
    let sequence = content.published_at.sequence();
    let route = |(service, target): (Service, Target)| Route {
        note: Some(json::write(&target)),
        ..Route::new(&service.queue(), sequence, Handling::Alone)
    };
    Entry::new(json::write(content), sequence, source, jobs.into_iter().map(route).collect())
}

pub fn read(delivery: &Delivery) -> Result<(Content, Target)> {
    let content = serde_json::from_str(&delivery.events[0])?;
    Ok((content, serde_json::from_str(delivery.note.as_deref().unwrap_or_default())?))
}
