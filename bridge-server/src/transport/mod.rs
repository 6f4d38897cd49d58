//! Bytes only: how messages are encoded, and the queue from which a socket is written. No channel logic is here.

mod encode;
pub mod memory;
mod output;
mod packet;

pub use encode::{EVENT_STREAM, Format, refused_stream, websocket_ping};
pub use output::{Output, Socket};
pub use packet::{Batch, Packet, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Sse,
    Link,
    WebSocket,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Sse, Self::Link, Self::WebSocket];

    pub fn name(self) -> &'static str {
        ["sse", "link", "websocket"][self as usize]
    }
}
