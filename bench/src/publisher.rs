//! Publishers: blocking keep-alive connections, each with one request in flight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::crowd::PATIENCE;
use crate::ledger::{PUBLISHERS, Tally};
use crate::payload::{self, Payloads, Stamp};
use crate::target::Target;

/// What to publish. Event `n` goes to channel `n % channels`.
pub struct Schedule<'a> {
    pub target: &'a Target,
    pub payloads: &'a Payloads,
    pub events: Range<usize>,
    pub channels: usize,
    /// Events per second. Without it, each publisher sends as soon as it is answered.
    pub rate: Option<f64>,
}

impl Schedule<'_> {
    /// Publishes everything, and gives what the server acknowledged on each channel.
    pub fn run(&self) -> Result<Vec<Tally>> {
        let start = Instant::now();
        thread::scope(|scope| {
            let threads: Vec<_> = (0..PUBLISHERS).map(|index| scope.spawn(move || self.share(index, start))).collect();
            let mut published = vec![Tally::default(); self.channels];
            for thread in threads {
                for stamp in thread.join().expect("a publisher returns its errors").context("publishing")? {
                    published[stamp.channel].add(stamp);
                }
            }
            Ok(published)
        })
    }

    fn share(&self, publisher: usize, start: Instant) -> Result<Vec<Stamp>> {
        let mut connection = Connection::open(self.target, publisher)?;
        let mut acknowledged = Vec::new();
        for event in self.events.clone() {
            let (channel, number) = (event % self.channels, event / self.channels);
            if (channel + number) % PUBLISHERS != publisher {
                continue;
            }
            if let Some(rate) = self.rate {
                thread::sleep(Duration::from_secs_f64(event as f64 / rate).saturating_sub(start.elapsed()));
            }
            let stamp = Stamp { channel, number, sent: payload::now() };
            let answer = connection.send(&self.target.publish_request(channel, &self.payloads.write(stamp)))?;
            if answer.accepted {
                acknowledged.push(stamp);
            }
            if answer.closing {
                connection = Connection::open(self.target, publisher)?;
            }
        }
        Ok(acknowledged)
    }
}

struct Connection(BufReader<TcpStream>);

struct Answer {
    accepted: bool,
    /// nginx ends a connection after an error, and after 1,000 requests.
    closing: bool,
}

impl Connection {
    fn open(target: &Target, publisher: usize) -> Result<Self> {
        let socket = TcpStream::connect(target.address(publisher))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(socket)))
    }

    fn send(&mut self, request: &str) -> Result<Answer> {
        self.0.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head).context("no answer")? > 0, "the server closed the connection");
        }
        head.make_ascii_lowercase();
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let length = header("content-length:").with_context(|| format!("no length in {head:?}"))?.parse()?;
        let mut body = vec![0; length];
        self.0.read_exact(&mut body)?;
        // A 5xx is the server failing under load, which is a result. A 4xx means that the run is set up wrongly.
        ensure!(!head.starts_with("http/1.1 4"), "refused with {head:?} and \"{}\"", body.escape_ascii());
        Ok(Answer { accepted: head.starts_with("http/1.1 2"), closing: header("connection:") == Some("close") })
    }
}
