//! One request of a page, once its cursor is known.

use std::rc::Rc;

use crate::engine::io::{Join, Resume, StreamId};
use crate::engine::quirks::Quirks;
use crate::mark::Mark;
use crate::request::{Cursor, Request};

/// What a browser may add to the request of an `EventSource`, besides the kinds of `Accept`.
const BROWSERS_HEADERS: &str = "dnt save-data purpose dpr viewport-width device-memory rtt downlink ect";

impl Join {
    /// Whether the request may be that of the browser's own `EventSource`, and shows no sign of being a `fetch`.
    pub fn is_event_source(&self) -> bool {
        let is_browsers = |name: &str| name.starts_with("accept") || BROWSERS_HEADERS.split(' ').any(|one| one == name);
        self.request.like_event_source
            && match self.mark {
                Some(Mark::Page { .. }) => true,
                Some(Mark::Fetch { .. }) => false,
                _ => self.request.headers.iter().all(|(name, _)| is_browsers(name)),
            }
    }
}

pub struct Ask {
    /// What the shell knows the request by.
    pub id: StreamId,
    pub request: Rc<Request>,
    pub mark: Option<Mark>,
    /// Its reader is sure to ask again when a response ends cleanly, and gives up after an error. Any other reader is
    /// the opposite: it may take a clean end for the server's, and if it reconnects at all, it does so after an error.
    pub reconnects: bool,
    /// Where its reader is. While the stream is parked, that is where the reader will ask to go on.
    pub resume: Resume,
    /// Where a polyfill asked to start.
    pub query_cursor: Cursor,
    /// The cursor came from the page script, and the `EventSource` itself has yet to be given it.
    pub reader_lacks_cursor: bool,
    /// The browser would follow a redirect straight back to the worker.
    pub can_return: bool,
    /// Its page has since asked for the same again, as it would after closing this one.
    pub has_twin: bool,
    date: u64,
}

impl Ask {
    pub fn new(id: StreamId, join: Join, resume: Option<Resume>, quirks: Quirks) -> Self {
        let reconnects = join.is_event_source();
        let Join { request, rule, mark, last_event_id, date, .. } = join;
        let marked_cursor = mark.as_ref().map(Mark::cursor).unwrap_or_default();
        let is_simple = last_event_id.is_none() && request.headers.iter().all(|(name, _)| name.starts_with("accept"));
        Self {
            id,
            reader_lacks_cursor: resume.is_none() && !marked_cursor.is_empty(),
            resume: resume.unwrap_or(Resume { cursor: marked_cursor, retry: None }),
            query_cursor: request.query_cursor(&rule),
            can_return: request.can_redirect() && (!quirks.preflights_redirects || request.same_origin || is_simple),
            has_twin: false,
            request: Rc::new(request),
            mark,
            reconnects,
            date,
        }
    }

    pub fn cursor(&self) -> &Cursor {
        if self.resume.cursor.is_empty() { &self.query_cursor } else { &self.resume.cursor }
    }

    pub fn mark_id(&self) -> Option<&str> {
        self.mark.as_ref()?.id()
    }

    pub fn has_page_script(&self) -> bool {
        matches!(self.mark, Some(Mark::Page { .. }))
    }

    /// The URL of a redirect that brings the request back, with a mark to be known by.
    pub fn return_url(&mut self) -> String {
        let mark = self.mark.get_or_insert_with(|| Mark::Worker { id: format!("{}-{}", self.date, self.id.0) });
        mark.on(&self.request.url)
    }
}
