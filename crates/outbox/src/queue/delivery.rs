//! What comes out of a queue, and what becomes of it.

use serde::{Deserialize, Serialize};
use tabwire_common::clock::Time;

use super::missed::Missed;

/// One request's worth of events.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub id: String,
    /// How many attempts have been made.
    pub attempts: u32,
    /// Never empty.
    pub events: Vec<String>,
    pub note: Option<String>,
}

/// An entry of the delivery log, as it is stored and as the API shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub r#type: String,
    pub events: usize,
    pub attempt: u32,
    pub time: Time,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub error: Option<String>,
    pub response: String,
    pub duration_ms: u64,
    pub next_attempt_at: Option<Time>,
    #[serde(flatten)]
    pub push: Option<PushDetails>,
    /// What the receiver misses because this attempt was the last. It goes to the queue, not to the log.
    #[serde(skip)]
    pub missed: Option<Missed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PushDetails {
    pub publish_id: String,
    pub device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Retrying,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
        }
    }
}

impl Attempt {
    /// The delivery's next attempt. It counts as failed until it has an answer.
    pub fn begin(delivery: &Delivery, r#type: &str, time: Time) -> Self {
        Self {
            id: delivery.id.clone(),
            r#type: r#type.to_owned(),
            events: delivery.events.len(),
            attempt: delivery.attempts + 1,
            time,
            outcome: Outcome::Failed,
            status: None,
            error: None,
            response: String::new(),
            duration_ms: 0,
            next_attempt_at: None,
            push: None,
            missed: None,
        }
    }

    pub fn not_sent(self, reason: impl std::fmt::Display) -> Self {
        Self { error: Some(format!("not sent: {reason}")), ..self }
    }

    pub fn retry_at(&mut self, time: Time) {
        self.outcome = Outcome::Retrying;
        self.next_attempt_at = Some(time);
    }

    /// The state that the attempt leaves its delivery in, and when that is due or finished.
    pub fn aftermath(&self) -> (&'static str, Time) {
        match self.next_attempt_at {
            Some(due) => ("pending", due),
            None => (self.outcome.name(), self.time),
        }
    }
}
