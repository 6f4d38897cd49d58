//! The `tabwire` binary. It only wires the parts: the proxy and the bridge are libraries.
//!
//! Each module uses only those below it in this list.
//! - `cli` reads the command line, and `run` takes a node from its start to its stop or `upgrade`.
//! - `server` speaks HTTP, and `site` chooses who answers a request: the proxy, or the node's own `routes`.
//! - `node` holds the parts, as `config` describes them.

mod assets;
mod cli;
mod config;
mod demo;
mod fleet;
mod logging;
mod node;
mod routes;
mod run;
mod server;
mod site;
mod tls;
mod upgrade;

/// It takes a tenth off the cost of a publish.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
