//! Where a stream's bytes come from.
//!
//! | Source | For |
//! |---|---|
//! | [`direct`] | What only the browser can send, or what a rule leaves to it |
//! | [`bridge`] | A bridge's streams, which ride its link |
//! | [`shared`] | All others. This is the only code that can put two streams on one request |
//!
//! [`room`] deals out the connections that the last two need, of which [`slots`] knows the number.

pub mod bridge;
pub mod direct;
pub mod room;
pub mod shared;
pub mod slots;

use super::io::{Head, UpstreamId};
use super::timers::Millis;
use crate::request::Request;

/// An upstream or a link, as something that takes up room.
pub struct Connection<'a> {
    pub id: UpstreamId,
    pub origin: &'a str,
    pub protocol: Protocol,
    /// When it was answered, or else sent.
    pub since: Millis,
    /// It is an answer that will soon end by itself.
    pub is_one_shot: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1: each stream takes a connection.
    Limited,
    /// HTTP/2 or 3.
    Multiplexed,
    /// It is HTTPS, and no response has come yet.
    Unknown,
}

impl Protocol {
    /// Script is told a response's protocol only once it has ended, so this goes by what HTTP/2 abolished: the headers
    /// about the connection, and the reason phrase. CORS hides the first, and some servers leave out the second.
    pub fn of(request: &Request, head: Option<&Head>) -> Self {
        if request.url.starts_with("http:") {
            return Self::Limited;
        }
        let Some(head) = head else { return Self::Unknown };
        let is_limited = if request.same_origin {
            ["connection", "keep-alive", "transfer-encoding"].iter().any(|name| head.header(name).is_some())
        } else {
            !head.status_text.is_empty() && !head.status_text.starts_with("HTTP/")
        };
        if is_limited { Self::Limited } else { Self::Multiplexed }
    }
}
