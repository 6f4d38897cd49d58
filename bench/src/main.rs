//! A load generator that checks every delivery. `bench/run.js` starts the servers and calls it once per measurement.
//!
//! Subscribers share one thread. Each publisher has a thread of its own, so that it never queues behind them.

mod crowd;
mod ledger;
mod payload;
mod publisher;
mod subscriber;
mod target;
mod usage;
mod wire;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::target::Target;
use crate::workload::{FanOut, Resume};

/// Loads a server on loopback, checks every delivery, and prints its measurements as JSON.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    workload: Workload,
}

#[derive(Subcommand)]
enum Workload {
    /// Connects subscribers, then publishes to them.
    FanOut(FanOut),
    /// Publishes, then connects all subscribers at once with a cursor from before.
    Resume(Resume),
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { target, workload }: Arguments) -> anyhow::Result<String> {
    Ok(match workload {
        Workload::FanOut(workload) => serde_json::to_string(&workload.run(&target)?)?,
        Workload::Resume(workload) => serde_json::to_string(&workload.run(&target)?)?,
    })
}
