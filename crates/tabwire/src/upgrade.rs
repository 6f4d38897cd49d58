//! Replaces a running node with a new process, on the same listening sockets, so that no connection is refused.
//!
//! The old process starts the new one, and hands it the sockets as systemd would. The new one sends it SIGTERM when it
//! is ready to take over. If it fails before that, the old one simply goes on.
//!
//! While the old process drains, browsers still have calls for it, such as to collect an answer. They reach the new one,
//! which passes them to a loopback port of the old.

use std::{
    env, io,
    net::SocketAddr,
    os::{fd::OwnedFd, unix::process::parent_id},
    process,
    time::Duration,
};

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use nix::{
    sys::signal::{Signal, kill},
    unistd::getppid,
};
use sd_notify::NotifyState;
use tokio::{
    process::{Child, Command},
    time::sleep,
};
use url::Url;

/// Holds the id of the process that is to be replaced.
const PREDECESSOR: &str = "TABWIRE_PREDECESSOR";
/// Holds the URL of that process's loopback port.
const PREDECESSOR_URL: &str = "TABWIRE_PREDECESSOR_URL";
/// Where socket activation puts its first socket.
const FIRST_SOCKET: i32 = 3;

/// Runs this process's command line again. The program's name may now stand for a new file, or a link to one.
pub fn start_successor(sockets: Vec<OwnedFd>, own_port: SocketAddr) -> Result<Child> {
    let mut words = env::args_os();
    let program = words.next().context("this process has no command line")?;
    let mut command = Command::new(&program);
    command.args(words);
    command.env(PREDECESSOR, process::id().to_string()).env(PREDECESSOR_URL, format!("http://{own_port}"));
    command.env("LISTEN_FDS", sockets.len().to_string());
    let mappings =
        sockets.into_iter().zip(FIRST_SOCKET..).map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
    command.fd_mappings(mappings.collect())?;
    command.spawn().with_context(|| format!("cannot run {}", program.display()))
}

pub fn has_predecessor() -> bool {
    env::var(PREDECESSOR).is_ok_and(|id| id == parent_id().to_string())
}

/// Its URL, for as long as it lives. After that, any program may have its port.
pub fn predecessor() -> Option<Url> {
    env::var(PREDECESSOR_URL).ok().filter(|_| has_predecessor())?.parse().ok()
}

pub async fn predecessor_gone() {
    while has_predecessor() {
        sleep(Duration::from_millis(100)).await;
    }
}

/// Tells systemd that this process is now the service, and any predecessor to stop.
pub fn take_over() -> io::Result<()> {
    sd_notify::notify(&[NotifyState::MainPid(process::id()), NotifyState::Ready])?;
    if has_predecessor() {
        kill(getppid(), Signal::SIGTERM)?;
    }
    Ok(())
}
