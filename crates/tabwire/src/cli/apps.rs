//! `tabwire apps …` and `tabwire gateways …`: the admin API of a running bridge, from a terminal.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::{client::Client, output};

#[derive(Subcommand)]
pub enum Command {
    /// List the apps, from the config file and from the admin API
    List {
        /// Print the API's answer in place of a table
        #[arg(long)]
        json: bool,
    },
    /// Add an app and print it. Its id, key, secret and api_token are generated unless they are given
    Create(Settings),
    /// Print an app, with its secrets
    Show { id: String },
    /// Change an app; what is not given stays, and KEY=null removes a key
    Edit {
        id: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Make a new secret. The old one is accepted as well until --finish
    Rotate {
        id: String,
        /// Rotate the api_token in place of the secret
        #[arg(long)]
        api_token: bool,
        /// Stop accepting the old one
        #[arg(long)]
        finish: bool,
    },
    /// Remove an app and close its connections. Its stored data stays
    Delete { id: String },
}

#[derive(Args)]
pub struct Settings {
    /// A key of an [[apps]] table and its value, such as client_events=true or limits.channels=500
    #[arg(value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, Value)>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

const COLUMNS: [&str; 5] = ["id", "key", "source", "running", "problem"];

pub async fn run(command: Command, client: &Client) -> Result<()> {
    let route = |id: &str| format!("apps/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
    let (method, route, body) = match &command {
        Command::List { .. } => (Method::GET, "apps".into(), None),
        Command::Create(settings) => (Method::POST, "apps".into(), Some(settings.json())),
        Command::Show { id } => (Method::GET, route(id), None),
        Command::Edit { id, settings } => (Method::PATCH, route(id), Some(settings.json())),
        Command::Rotate { id, api_token, finish } => {
            let credential = if *api_token { "api_token" } else { "secret" };
            match finish {
                true => (Method::PATCH, route(id), Some(json!({ format!("previous_{credential}"): null }))),
                false => (Method::POST, route(id) + "/rotate", Some(json!({ "credential": credential }))),
            }
        }
        Command::Delete { id } => (Method::DELETE, route(id), None),
    };
    let answer = client.call(method, &route, body).await?;
    match command {
        Command::List { json: false } => output::print(&output::table(&COLUMNS, &answer["apps"])),
        Command::Delete { .. } => Ok(()),
        _ => output::print(&format!("{answer:#}")),
    }
}

pub async fn gateways(switch: Option<Switch>, client: &Client) -> Result<()> {
    let body = switch.map(|switch| json!({ "enabled": matches!(switch, Switch::On) }));
    let answer = client.call(if body.is_some() { Method::PUT } else { Method::GET }, "fleet", body).await?;
    output::print(&format!("{answer:#}"))
}

impl Settings {
    fn json(&self) -> Value {
        let mut root = Value::Object(Map::new());
        for (path, value) in &self.settings {
            let slot = path.split('.').fold(&mut root, |parent, key| {
                if !parent.is_object() {
                    *parent = Map::new().into();
                }
                &mut parent[key]
            });
            *slot = value.clone();
        }
        root
    }
}

/// A value is JSON if it can be, and otherwise text.
fn setting(argument: &str) -> Result<(String, Value), &'static str> {
    let (key, text) = argument.split_once('=').ok_or("write KEY=VALUE")?;
    let json = text.parse::<Value>().ok().filter(|value| value.is_null() || !crate::config::is_always_text(key));
    Ok((key.into(), json.unwrap_or(text.into())))
}
