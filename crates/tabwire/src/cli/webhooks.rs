//! `tabwire webhooks …`: the management routes of a running bridge, from a terminal.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::Client,
    output::{cell, print, table},
};

#[derive(Subcommand)]
pub enum Command {
    /// Add an endpoint and print its signing secret, which is shown only once
    Create {
        /// Where to POST
        #[arg(id = "receiver", value_name = "URL")]
        url: String,
        /// Pusher's batches, or one event at a time signed as Standard Webhooks
        #[arg(long, value_parser = ["pusher", "envelope"], default_value = "envelope")]
        format: String,
        #[command(flatten)]
        choices: Choices,
    },
    /// List the endpoints
    List {
        /// Print the API's answer in place of a table
        #[arg(long)]
        json: bool,
    },
    /// Print one endpoint
    Show(Endpoint),
    /// Change an endpoint; what is not given stays
    Edit {
        #[command(flatten)]
        endpoint: Endpoint,
        /// Where to POST from now on, retries included
        #[arg(long, value_name = "URL")]
        target: Option<String>,
        #[command(flatten)]
        choices: Choices,
    },
    /// Resume a disabled endpoint
    Enable(Endpoint),
    /// Pause an endpoint: it keeps its backlog, and is told later how many events it missed
    Disable(Endpoint),
    /// Delete an endpoint with its backlog and log
    Delete(Endpoint),
    /// Send a signed ping; fails unless the receiver answers 2xx
    Test(Endpoint),
    /// Read the delivery log, newest first
    Deliveries {
        #[command(flatten)]
        endpoint: Endpoint,
        /// How many attempts, up to 200
        #[arg(long, default_value_t = 50)]
        limit: u32,
        /// Continue from the cursor that the last page gave
        #[arg(long, value_name = "CURSOR")]
        before: Option<u64>,
        /// Print the API's answer in place of a table
        #[arg(long)]
        json: bool,
    },
    /// Send a delivery again
    Redeliver {
        #[command(flatten)]
        endpoint: Endpoint,
        /// The delivery's id, msg_…
        #[arg(value_parser = identifier, required_unless_present = "failed")]
        delivery: Option<String>,
        /// Every delivery that ran out of retries
        #[arg(long, conflicts_with = "delivery")]
        failed: bool,
    },
    /// Make a new signing secret and print it
    Rotate {
        #[command(flatten)]
        endpoint: Endpoint,
        /// How long the old secret signs as well [default: a day]
        #[arg(long, value_name = "SECONDS")]
        overlap: Option<u64>,
    },
}

#[derive(Args)]
pub struct Endpoint {
    /// The endpoint's id, ep_…
    #[arg(value_parser = identifier)]
    endpoint: String,
}

#[derive(Args)]
pub struct Choices {
    /// An event type, or a prefix and *; repeatable [default: the channel events]
    #[arg(long = "event", value_name = "TYPE")]
    events: Option<Vec<String>>,
    /// A channel, or a prefix and *; repeatable [default: all]
    #[arg(long = "channel", value_name = "NAME")]
    channels: Option<Vec<String>>,
    /// A note for whoever reads the list
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A header for every request; repeatable, and together they replace the endpoint's headers
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Option<Vec<(String, String)>>,
}

const ENDPOINT_COLUMNS: [&str; 7] = ["id", "format", "enabled", "backlog", "failed", "url", "description"];
const ATTEMPT_COLUMNS: [&str; 9] =
    ["time", "id", "type", "attempt", "outcome", "status", "duration_ms", "next_attempt_at", "error"];

pub async fn run(command: Command, client: &Client) -> Result<()> {
    let (method, path, body) = command.request();
    let answer = client.call(method, &path, body).await?;
    let text = match command {
        Command::List { json: false } => table(&ENDPOINT_COLUMNS, &answer["endpoints"]),
        Command::Deliveries { json: false, .. } => table(&ATTEMPT_COLUMNS, &answer["deliveries"]),
        _ => format!("{answer:#}"),
    };
    print(&text)?;
    match command {
        Command::Create { .. } | Command::Rotate { .. } => eprintln!("Store the secret now: it is not shown again."),
        Command::Deliveries { json: false, .. } if answer["next"].is_string() => {
            eprintln!("For older attempts, add --before {}", cell(&answer["next"]));
        }
        Command::Test(_) if answer["outcome"] != "delivered" => bail!("the ping failed: {}", cell(&answer["error"])),
        _ => {}
    }
    Ok(())
}

impl Command {
    fn request(&self) -> (Method, String, Option<Value>) {
        match self {
            Self::Create { url, format, choices } => {
                (Method::POST, "webhooks".to_owned(), Some(choices.body(json!({ "url": url, "format": format }))))
            }
            Self::List { .. } => (Method::GET, "webhooks".to_owned(), None),
            Self::Show(endpoint) => (Method::GET, endpoint.path(""), None),
            Self::Edit { endpoint, target, choices } => {
                (Method::PATCH, endpoint.path(""), Some(choices.body(json!({ "url": target }))))
            }
            Self::Enable(endpoint) => (Method::PATCH, endpoint.path(""), Some(json!({ "enabled": true }))),
            Self::Disable(endpoint) => (Method::PATCH, endpoint.path(""), Some(json!({ "enabled": false }))),
            Self::Delete(endpoint) => (Method::DELETE, endpoint.path(""), None),
            Self::Test(endpoint) => (Method::POST, endpoint.path("/test"), None),
            Self::Deliveries { endpoint, limit, before, .. } => {
                let before = before.map(|cursor| format!("&before={cursor}")).unwrap_or_default();
                (Method::GET, endpoint.path(&format!("/deliveries?limit={limit}{before}")), None)
            }
            Self::Redeliver { endpoint, delivery: Some(delivery), .. } => {
                (Method::POST, endpoint.path(&format!("/deliveries/{delivery}/redeliver")), None)
            }
            Self::Redeliver { endpoint, delivery: None, .. } => (Method::POST, endpoint.path("/redeliver"), None),
            Self::Rotate { endpoint, overlap } => {
                (Method::POST, endpoint.path("/rotate"), Some(json!({ "overlap_seconds": overlap })))
            }
        }
    }
}

impl Endpoint {
    fn path(&self, rest: &str) -> String {
        format!("webhooks/{}{rest}", self.endpoint)
    }
}

impl Choices {
    /// Adds the choices that were given to `body`. A null would reset its field.
    fn body(&self, mut body: Value) -> Value {
        let choices = [
            ("events", json!(self.events)),
            ("channels", json!(self.channels)),
            ("description", json!(self.description)),
            ("headers", json!(self.headers.clone().map(Value::from_iter))),
        ];
        for (name, value) in choices.into_iter().filter(|(_, value)| !value.is_null()) {
            body[name] = value;
        }
        body
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("a header is a name, a colon and a value")?;
    Ok((name.to_owned(), value.trim().to_owned()))
}

/// An id becomes part of a path, so it may hold nothing that would lead to another route.
fn identifier(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if valid { Ok(text.to_owned()) } else { Err("an id has only letters, digits and _") }
}
