//! The URL fragment that tells one `EventSource` from another.
//!
//! Chromium hides `Last-Event-ID` from workers, so the gateway has to remember each stream's cursor and know the stream
//! when it reconnects. A fragment does that: it stays on every reconnect and never reaches a server.

use percent_encoding::percent_decode_str;

use crate::request::Cursor;

const PREFIX: &str = "tabwire=";

/// An id starts with the Unix time of its making, in milliseconds, and a hyphen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Added by a redirect from the worker.
    Worker { id: String },
    /// Added by the page script, with the percent-encoded cursor to start from.
    Page { id: String, cursor: String },
    /// Added by the page script to a `fetch`, which would otherwise look like an `EventSource`.
    Fetch { id: String },
    /// The gateway has left this stream to the browser.
    Native,
}

impl Mark {
    /// Splits a URL into the part before its fragment, and the mark if the fragment is one.
    pub fn split(url: &str) -> (&str, Option<Self>) {
        let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
        (url, fragment.strip_prefix(PREFIX).and_then(Self::parse))
    }

    fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("worker", id)) => Some(Self::Worker { id: id.into() }),
            Some(("page", rest)) => {
                rest.split_once(':').map(|(id, cursor)| Self::Page { id: id.into(), cursor: cursor.into() })
            }
            Some(("fetch", id)) => Some(Self::Fetch { id: id.into() }),
            _ => (text == "native").then_some(Self::Native),
        }
    }

    /// The id of an `EventSource`.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Worker { id } | Self::Page { id, .. } => Some(id),
            Self::Fetch { .. } | Self::Native => None,
        }
    }

    /// The Unix time of its making, in milliseconds.
    pub fn made_at(&self) -> Option<u64> {
        self.id()?.split_once('-')?.0.parse().ok()
    }

    /// The cursor that the page script wants to start from. Empty for none.
    pub fn cursor(&self) -> Cursor {
        match self {
            Self::Page { cursor, .. } => percent_decode_str(cursor).collect(),
            _ => Cursor::new(),
        }
    }

    /// `url` with this mark as its fragment.
    pub fn on(&self, url: &str) -> String {
        match self {
            Self::Worker { id } => format!("{url}#{PREFIX}worker:{id}"),
            Self::Page { id, cursor } => format!("{url}#{PREFIX}page:{id}:{cursor}"),
            Self::Fetch { id } => format!("{url}#{PREFIX}fetch:{id}"),
            Self::Native => format!("{url}#{PREFIX}native"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_survives_its_url() {
        let page = Mark::Page { id: "17-a".into(), cursor: "1%3A2".into() };
        assert_eq!((page.made_at(), page.cursor()), (Some(17), b"1:2".to_vec()));
        for mark in [Mark::Worker { id: "a".into() }, page, Mark::Fetch { id: "b".into() }, Mark::Native] {
            assert_eq!(Mark::split(&mark.on("https://a.test/s?x")), ("https://a.test/s?x", Some(mark)));
        }
    }

    #[test]
    fn the_apps_own_fragment_is_no_mark() {
        assert_eq!(Mark::split("https://a.test/s#native"), ("https://a.test/s", None));
    }
}
