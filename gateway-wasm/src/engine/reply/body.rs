//! The bytes of a stream: how far its reader has got, and what is about to be written to it.

use super::notices::Notices;
use crate::engine::io::Resume;
use crate::engine::piece::Piece;
use crate::engine::timers::Millis;

#[derive(Default)]
pub struct Body {
    pub resume: Resume,
    pub unsent: Vec<u8>,
    pub has_event: bool,
    place: Place,
    /// Present if the page script reads along.
    notices: Option<Notices>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    BetweenEvents,
    InEvent,
    /// The stream joined its upstream in the middle of an event, and gets nothing before the next.
    Skipping,
}

impl Body {
    pub fn new(resume: Resume, has_page_script: bool) -> Self {
        Self { resume, notices: has_page_script.then(Notices::default), ..Self::default() }
    }

    /// Gives the reader what it may lack: the server's reconnection time and, for the page script, the cursor.
    pub fn begin(&mut self) {
        if let Some(retry) = self.resume.retry {
            self.interject(&retry_line(retry));
        }
        if self.notices.is_some() {
            self.interject(&Notices::primer(&self.resume.cursor));
        }
    }

    /// Begins in the course of a response.
    pub fn tune_in(&mut self, is_between_events: bool) {
        // Firefox fires `open` only at the first byte, and this stream has missed the server's.
        self.interject(b":\n");
        if !is_between_events {
            self.place = Place::Skipping;
        }
    }

    pub fn is_between_events(&self) -> bool {
        self.place != Place::InEvent
    }

    pub fn read(&mut self, now: Millis, piece: &Piece) {
        if self.place == Place::Skipping || piece.is_bom {
            if self.place == Place::Start {
                self.unsent.extend_from_slice(&piece.bytes);
            } else if piece.ends_between_events && !piece.is_bom {
                self.place = Place::BetweenEvents;
            }
            return;
        }
        if self.is_between_events() {
            self.announce_type(piece);
        }
        self.unsent.extend_from_slice(&piece.bytes);
        self.place = if piece.ends_between_events { Place::BetweenEvents } else { Place::InEvent };
        self.has_event |= piece.event.is_some();
        self.announce_type(piece);
        self.resume.retry = piece.retry.or(self.resume.retry);
        if let Some(id) = &piece.id {
            self.resume.cursor.clone_from(id);
            if let Some(notice) = self.notices.as_mut().and_then(|notices| notices.of_cursor(now)) {
                self.interject(notice);
            }
        }
    }

    /// Sets the reader's reconnection time, just before the response ends. `resume.retry` remembers the server's.
    pub fn end_with_retry(&mut self, milliseconds: u32) {
        if !self.is_between_events() {
            // This ends the line but not the event, which the reader then discards.
            self.unsent.extend_from_slice(b":\n");
        }
        self.unsent.extend(retry_line(milliseconds));
    }

    fn announce_type(&mut self, piece: &Piece) {
        if let Some(notice) = self.notices.as_mut().and_then(|notices| notices.of_type(piece.name.as_ref()?)) {
            self.interject(notice.as_bytes());
        }
    }

    /// Writes bytes of the gateway's own, if they would not land inside an event.
    pub fn interject(&mut self, bytes: &[u8]) {
        if self.is_between_events() {
            self.unsent.extend_from_slice(bytes);
        }
        if self.place == Place::Start {
            self.place = Place::BetweenEvents;
        }
    }
}

pub fn retry_line(milliseconds: u32) -> Vec<u8> {
    format!("retry: {milliseconds}\n").into_bytes()
}
