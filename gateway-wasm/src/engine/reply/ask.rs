//! One request of a page, once its cursor is known.

use std::rc::Rc;

use crate::engine::io::{Join, Resume, StreamId};
use crate::engine::quirks::Quirks;
use crate::mark::Mark;
use crate::request::{Cursor, Request};

pub struct Ask {
    /// What the shell knows the request by.
    pub id: StreamId,
    pub request: Rc<Request>,
    pub mark: Option<Mark>,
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
    /// `resume` is what the reader itself has, if anything.
    pub fn new(id: StreamId, join: Join, resume: Option<Resume>, quirks: Quirks) -> Self {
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

    /// Whether it has a header that an `EventSource` cannot send.
    pub fn has_apps_header(&self) -> bool {
        let is_browsers = |name: &str| name.starts_with("accept") || matches!(name, "dnt" | "save-data");
        !self.request.headers.iter().all(|(name, _)| is_browsers(name))
    }

    /// The URL of a redirect that brings the request back, with a mark to be known by.
    pub fn return_url(&mut self) -> String {
        let mark = self.mark.get_or_insert_with(|| Mark::Worker { id: format!("{}-{}", self.date, self.id.0) });
        mark.on(&self.request.url)
    }
}
