//! Publishers: blocking keep-alive connections, each with one request in flight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::crowd::PATIENCE;
use crate::ledger::Tally;
use crate::payload::{self, Payloads, Stamp};
use crate::target::Target;

/// What to publish. Event `n` goes to channel `n % channels`.
pub struct Schedule<'a> {
    pub target: &'a Target,
    pub payloads: &'a Payloads,
    pub events: Range<usize>,
    pub channels: usize,
    /// They run side by side, and take turns with the events of each channel.
    pub publishers: usize,
    /// Events per second. Without it, each publisher sends as soon as it is answered.
    pub rate: Option<f64>,
    /// Ends the schedule early.
    pub stop: Option<&'a AtomicBool>,
}

pub struct Published {
    /// What the server acknowledged, by channel.
    pub tallies: Vec<Tally>,
    /// The microseconds that each acknowledgement took.
    pub waits: Vec<u32>,
    pub failed: usize,
}

impl<'a> Schedule<'a> {
    /// Four publishers, at full speed, to one channel.
    pub fn new(target: &'a Target, payloads: &'a Payloads, events: Range<usize>) -> Self {
        Self { target, payloads, events, channels: 1, publishers: 4, rate: None, stop: None }
    }

    pub fn run(&self) -> Result<Published> {
        let start = Instant::now();
        thread::scope(|scope| {
            let publishers = (0..self.publishers).map(|index| scope.spawn(move || self.share(index, start)));
            let mut published = Published { tallies: vec![Tally::default(); self.channels], waits: vec![], failed: 0 };
            for thread in publishers.collect::<Vec<_>>() {
                for (stamp, wait) in thread.join().expect("a publisher returns its errors").context("publishing")? {
                    match wait {
                        Some(wait) => {
                            published.tallies[stamp.channel].add(stamp);
                            published.waits.push(wait);
                        }
                        None => published.failed += 1,
                    }
                }
            }
            Ok(published)
        })
    }

    /// One publisher's events, each with the wait for its acknowledgement if it got one.
    fn share(&self, publisher: usize, start: Instant) -> Result<Vec<(Stamp, Option<u32>)>> {
        let mut connection = Connection::open(self.target, publisher)?;
        let mut sent = Vec::new();
        for event in self.events.clone() {
            let (channel, number) = (event % self.channels, event / self.channels);
            if (channel + number) % self.publishers != publisher {
                continue;
            }
            if let Some(rate) = self.rate {
                thread::sleep(Duration::from_secs_f64(event as f64 / rate).saturating_sub(start.elapsed()));
            }
            if self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
                break;
            }
            let stamp = Stamp { channel, publisher, number, sent: payload::now() };
            let answer = connection.send(&self.target.publish_request(channel, &self.payloads.write(stamp)))?;
            sent.push((stamp, answer.accepted.then(|| (payload::now() - stamp.sent) as u32)));
            if answer.closing {
                connection = Connection::open(self.target, publisher)?;
            }
        }
        Ok(sent)
    }
}

struct Connection(BufReader<TcpStream>);

struct Answer {
    accepted: bool,
    /// nginx ends a connection after an error, and after 1,000 requests. Pushpin ends each after one.
    closing: bool,
}

impl Connection {
    fn open(target: &Target, publisher: usize) -> Result<Self> {
        let socket = TcpStream::connect(target.publish_address(publisher))?;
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
