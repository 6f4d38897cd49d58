//! Where a node's log goes.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use crate::config::LogFormat;

/// Below `info` the first two print frames, which hold signatures, tokens and cookies. The third announces each file.
const TALKATIVE: [&str; 3] = ["tungstenite=info", "h2=info", "memory_serve=warn"];

pub fn start(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy();
    let filter = TALKATIVE.iter().fold(filter, |filter, text| filter.add_directive(text.parse().expect("a directive")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // A closed terminal or pipe must not end the node.
    let logs = logs.log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
