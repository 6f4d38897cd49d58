//! The hub's [`Outlet`]: where one session's messages go, and in which encoding.

use std::{collections::HashMap, sync::Arc};

use tabwire_protocol::link::StreamId;

use super::{
    Format, Link, Part, Wire,
    encode::{self, pusher, sse},
};
use crate::hub::{Ending, Message, Outlet};

const TERMINATED: &str = "the app ended this user's connections";

#[derive(Clone)]
pub enum Port {
    Stream(Arc<Wire>, Format),
    Linked(Arc<Link>, StreamId, Format),
    WebSocket(Arc<Wire>),
}

impl Port {
    pub fn wire(&self) -> &Arc<Wire> {
        match self {
            Self::Stream(wire, _) | Self::WebSocket(wire) => wire,
            Self::Linked(link, ..) => link.wire(),
        }
    }
}

impl Outlet for Port {
    fn deliver<'a>(message: &Message, recipients: impl Iterator<Item = &'a Self>) {
        let mut recipients = recipients.peekable();
        let Some(outside) = recipients.peek().map(|port| port.wire().outside()) else { return };
        if let Message::Event { .. } = message {
            outside.traffic.count_event();
        }
        let (mut blocks, mut frame) = ([None, None], None);
        let mut block = |format: Format| -> Part {
            blocks[format as usize].get_or_insert_with(|| Part::from(sse::encode(message, format))).clone()
        };
        let mut links: HashMap<_, (&Link, Vec<StreamId>)> = HashMap::new();
        let mut count = 0;
        for port in recipients {
            match port {
                Self::Stream(wire, format) => wire.send([block(*format)]),
                Self::Linked(link, stream, format) => {
                    links.entry((Arc::as_ptr(link), *format)).or_insert((link, Vec::new())).1.push(*stream);
                }
                Self::WebSocket(wire) => {
                    if let Some(frame) = frame.get_or_insert_with(|| pusher::encode(message)) {
                        wire.send([frame.clone()]);
                    }
                }
            }
            count += 1;
        }
        for ((_, format), (link, streams)) in links {
            link.send(streams, block(format));
        }
        match message {
            Message::Event { .. } => _ = outside.metrics.deliveries.inc_by(count),
            Message::Gap(_) => _ = outside.metrics.gaps.inc_by(count),
            _ => {}
        }
    }

    fn end(&self, ending: Ending) {
        if ending == Ending::Terminated {
            let error = Message::Error { code: Some(pusher::UNAUTHORIZED), message: TERMINATED.into() };
            Self::deliver(&error, std::iter::once(self));
        }
        match (self, ending) {
            (_, Ending::TooSlow) => self.wire().close_slow_reader(),
            (Self::Stream(wire, _), _) => {
                wire.send([encode::jittered_retry().into()]);
                wire.end();
            }
            (Self::Linked(link, stream, _), _) => {
                link.send(vec![*stream], encode::jittered_retry().into());
                link.end(*stream);
            }
            (Self::WebSocket(wire), Ending::Terminated) => pusher::close(wire, pusher::UNAUTHORIZED, TERMINATED),
            (Self::WebSocket(wire), Ending::Reconnect) => pusher::close(wire, pusher::RESTARTING, "reconnect"),
        }
    }
}
