//! A load generator that checks every delivery. `bench/run.js` starts the servers and calls it once per measurement.
//!
//! Subscribers share one thread. Each publisher has a thread of its own, so that it never queues behind them.

mod bystander;
mod crowd;
mod delay;
mod ledger;
mod payload;
mod publisher;
mod subscriber;
mod target;
mod usage;
mod wire;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use serde::Serialize;

use crate::delay::Delay;
use crate::workload::{FanOut, Resume, Subscribe};

/// Loads a server on loopback, checks every delivery, and prints its measurements as JSON.
#[derive(Parser)]
enum Command {
    /// Connects subscribers, then publishes to them.
    FanOut(FanOut),
    /// Publishes, then connects all subscribers at once with a cursor from before.
    Resume(Resume),
    /// Connects subscribers, each to a channel of its own, then some more one at a time.
    Subscribe(Subscribe),
    /// Relays connections to a server, and lengthens their round trip.
    Delay(Delay),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::FanOut(workload) => workload.run().and_then(print),
        Command::Resume(workload) => workload.run().and_then(print),
        Command::Subscribe(workload) => workload.run().and_then(print),
        Command::Delay(delay) => delay.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn print(report: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&report)?);
    Ok(())
}
