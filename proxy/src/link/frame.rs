//! A frame is its kind in one byte, a stream's number in four and a length in four, big-endian, and then that many
//! bytes. `www/src/proxy/protocol.js` has the same kinds.

/// The browser numbers a link's streams from 1, and never uses a number twice. 0 stands for the link itself.
pub type StreamId = u32;

/// What comes before a frame's payload.
pub const HEAD_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// The app's status and headers, in JSON.
    Head = b'h',
    Data = b'd',
    /// The body is whole.
    Complete = b'c',
    /// The app gave no answer, or its body broke off.
    Broken = b'b',
    /// A late answer has come that must be a real response. The page collects it with its ticket.
    Ready = b'r',
    /// The link does not take this ticket. The page may still collect the answer, whole.
    Declined = b'x',
    /// Asks for an acknowledgement.
    Ask = b'a',
    /// Nothing more of some stream can be sent until an acknowledgement comes.
    Full = b'f',
    /// Shows that the connection lives. It is the one frame that is neither counted nor sent again.
    Ping = b'p',
}

impl Kind {
    pub fn encode(self, stream: StreamId, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).expect("a head or a piece of a body is far shorter");
        [&[self as u8][..], &stream.to_be_bytes(), &length.to_be_bytes(), payload].concat()
    }
}
