//! What waits in a push service's queue. It is stored as the data of an event named `push`.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Audience, Content, Service};
use crate::{
    error::Result,
    event::Event,
    outbox::{Delivery, Entry},
};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub content: Content,
    pub target: Target,
}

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

impl Job {
    pub fn read(delivery: &Delivery) -> Result<Self> {
        Ok(Self::deserialize(&delivery.first().data)?)
    }

    pub fn event(&self) -> Event {
        Event { sequence: self.content.published_at.sequence(), name: "push".into(), channel: None, data: json!(self) }
    }
}

impl Target {
    pub fn entry(self, service: Service, content: &Content) -> Entry {
        Entry::push(service.queue(), &Job { content: content.clone(), target: self }.event())
    }
}

impl Addressee {
    pub fn entry(self, content: &Content) -> Entry {
        let service = Service::of_device(&self.device);
        Target::Device(self).entry(service, content)
    }
}
