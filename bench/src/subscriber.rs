//! One subscriber: its request, its response, and the events in that.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memchr_iter};
use mio::net::TcpStream;
use nix::sys::socket::{setsockopt, sockopt};

use crate::ledger::Ledger;
use crate::payload::{self, Payloads};
use crate::target::{Dialect, EVENT, Target, Transport};
use crate::wire::{self, Body, Chunks, Framing};

/// What all subscribers share.
pub struct Common<'a> {
    pub target: &'a Target,
    pub payloads: &'a Payloads,
    /// How many subscriptions the server has confirmed.
    pub subscribed: usize,
    /// For each delivery, the microseconds since its publish began.
    pub latencies: Vec<u32>,
    /// How many reads brought at least one event.
    pub reads: usize,
    /// The SSE id of the latest delivery.
    pub last_id: Vec<u8>,
}

pub struct Subscriber {
    pub socket: TcpStream,
    pub ledger: Ledger,
    pub closed: bool,
    unsent: Vec<u8>,
    head: Vec<u8>,
    body: Option<Body>,
}

impl Subscriber {
    pub fn connect(target: &Target, index: usize, channel: usize, cursor: Option<&str>) -> Result<Self> {
        let socket = TcpStream::connect(target.address(index))?;
        // Closing with a reset leaves no TIME_WAIT entries to slow the next measurement.
        setsockopt(&socket, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
        let unsent = target.subscribe_request(channel, cursor).into_bytes();
        Ok(Self { socket, ledger: Ledger::new(channel), closed: false, unsent, head: Vec::new(), body: None })
    }

    /// Reads and writes all that the socket allows. `hung_up` says that the end of the stream is waiting.
    pub fn advance(&mut self, common: &mut Common, buffer: &mut [u8], hung_up: bool) -> Result<()> {
        while !self.closed {
            match self.socket.read(buffer) {
                Ok(0) => self.closed = true,
                Ok(length) => {
                    self.receive(common, &buffer[..length])?;
                    // A short read has emptied the socket, which saves a system call per delivery.
                    if length < buffer.len() && !hung_up {
                        break;
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => self.closed = true,
                Err(error) => return Err(error.into()),
            }
        }
        while !self.unsent.is_empty() && !self.closed {
            match self.socket.write(&self.unsent) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn receive(&mut self, common: &mut Common, input: &[u8]) -> Result<()> {
        let Some(body) = &mut self.body else { return self.receive_head(common, input) };
        let (now, before) = (payload::now(), self.ledger.tally.count);
        body.feed(input, |bytes| {
            match Message::parse(common.target, bytes)? {
                Message::Event { id, data } => {
                    let stamp = common.payloads.read(data)?;
                    self.ledger.record(stamp)?;
                    common.latencies.push(now.saturating_sub(stamp.sent) as u32);
                    id.clone_into(&mut common.last_id);
                }
                Message::Subscribed => common.subscribed += 1,
                Message::Idle => {}
            }
            Ok(())
        })?;
        common.reads += usize::from(self.ledger.tally.count > before);
        self.closed = body.ended;
        Ok(())
    }

    fn receive_head(&mut self, common: &mut Common, input: &[u8]) -> Result<()> {
        self.head.extend_from_slice(input);
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = response.parse(&self.head)? else { return Ok(()) };
        let chunked = response.headers.iter().any(|header| header.name.eq_ignore_ascii_case("transfer-encoding"));
        self.body = Some(Body::new(match (common.target.transport, response.code) {
            (Transport::Sse, Some(200)) if chunked => Framing::Chunked(Chunks::START),
            (Transport::Sse, Some(200)) => Framing::Plain,
            (Transport::Websocket, Some(101)) => Framing::WebSocket,
            _ => bail!("refused with \"{}\"", self.head.escape_ascii()),
        }));
        if let Some(message) = common.target.subscribe_message(self.ledger.channel) {
            self.unsent = wire::text_frame(&message);
        }
        // The others confirm a subscription by answering at all.
        common.subscribed += usize::from(common.target.dialect != Dialect::Pusher);
        let head = std::mem::take(&mut self.head);
        self.receive(common, &head[length..])
    }
}

enum Message<'a> {
    Event {
        id: &'a [u8],
        data: &'a [u8],
    },
    Subscribed,
    /// A greeting or a heartbeat.
    Idle,
}

impl<'a> Message<'a> {
    fn parse(target: &Target, bytes: &'a [u8]) -> Result<Self> {
        let Fields { name, id, data } = match (target.transport, target.dialect) {
            (Transport::Sse, _) => Fields::of_block(bytes)?,
            (Transport::Websocket, Dialect::Pusher) => Fields::of_frame(bytes).context("not a Pusher frame")?,
            (Transport::Websocket, _) => Fields { data: Some(bytes), ..Fields::default() },
        };
        let expected = (target.dialect == Dialect::Pusher).then_some(EVENT.as_bytes());
        Ok(match (name, data) {
            (_, Some(data)) if name == expected => Self::Event { id, data },
            (Some(b"pusher:subscription_succeeded" | b"pusher_internal:subscription_succeeded"), _) => Self::Subscribed,
            (Some(b"pusher:connection_established"), _) | (None, None) => Self::Idle,
            _ => bail!("unexpected message \"{}\"", bytes.escape_ascii()),
        })
    }
}

#[derive(Default)]
struct Fields<'a> {
    name: Option<&'a [u8]>,
    id: &'a [u8],
    data: Option<&'a [u8]>,
}

impl<'a> Fields<'a> {
    fn of_block(block: &'a [u8]) -> Result<Self> {
        let mut fields = Self::default();
        let mut start = 0;
        for end in memchr_iter(b'\n', block) {
            let line = &block[start..end];
            let value = |name: &[u8]| line.strip_prefix(name).map(|value| value.strip_prefix(b" ").unwrap_or(value));
            if let Some(data) = value(b"data:") {
                ensure!(fields.data.replace(data).is_none(), "an event has two data lines");
            } else if let Some(id) = value(b"id:") {
                fields.id = id;
            } else if let Some(name) = value(b"event:") {
                fields.name = Some(name);
            }
            start = end + 1;
        }
        Ok(fields)
    }

    /// A JSON parser would cost more than the server spends on a delivery. An event's frame is compact, with plain
    /// strings for values; of any other frame only the name is needed, and that comes first.
    fn of_frame(frame: &'a [u8]) -> Option<Self> {
        let mut fields = Self::default();
        let mut rest = frame.strip_prefix(b"{")?;
        while let Some((key, after)) = string(rest) {
            let Some((value, after)) = after.strip_prefix(b":").and_then(string) else { break };
            match key {
                b"event" => fields.name = Some(value),
                b"data" => fields.data = Some(value),
                _ => {}
            }
            rest = after.get(1..)?;
        }
        fields.name.is_some().then_some(fields)
    }
}

/// The text between a leading quote and the next one, and what follows.
fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let bytes = bytes.strip_prefix(b"\"")?;
    let end = memchr(b'"', bytes)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}
