//! A TCP relay that holds back what a client sends, to put a server on loopback at a distance.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;

#[derive(Args)]
pub struct Delay {
    /// The server's port on 127.0.0.1.
    #[arg(long)]
    to: u16,
    /// What it adds to a round trip.
    #[arg(long)]
    micros: u64,
}

impl Delay {
    /// Prints its port, and runs until it is killed.
    pub fn run(&self) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        println!("listening on {}", listener.local_addr()?.port());
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect((Ipv4Addr::LOCALHOST, self.to))?);
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let (mut answers, mut to_client) = (server.try_clone()?, client.try_clone()?);
            let (sender, requests) = mpsc::channel();
            let delay = Duration::from_micros(self.micros);
            thread::spawn(move || io::copy(&mut answers, &mut to_client));
            thread::spawn(move || take(client, delay, &sender));
            thread::spawn(move || pass_on(requests, server));
        }
        Ok(())
    }
}

fn take(mut client: TcpStream, delay: Duration, requests: &mpsc::Sender<(Instant, Vec<u8>)>) {
    let mut buffer = vec![0; 256 * 1024];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        requests.send((Instant::now() + delay, buffer[..length].to_vec())).ok();
    }
}

fn pass_on(requests: mpsc::Receiver<(Instant, Vec<u8>)>, mut server: TcpStream) -> io::Result<()> {
    for (due, bytes) in requests {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        server.write_all(&bytes)?;
    }
    server.shutdown(Shutdown::Both)
}
