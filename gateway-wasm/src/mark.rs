//! The URL fragment that tells one `EventSource` from another.
//!
//! Chromium hides `Last-Event-ID` from workers, so the gateway has to remember each stream's cursor and know the stream
//! when it reconnects. A fragment does that: it stays on every reconnect and never reaches a server.

const PREFIX: &str = "tabwire=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark<'a> {
    /// Added by a redirect from the worker.
    Worker { id: &'a str },
    /// Added by the page script, with the percent-encoded cursor to start from.
    Page { id: &'a str, cursor: &'a str },
    /// The gateway has left this stream to the browser.
    Native,
}

impl<'a> Mark<'a> {
    /// Splits a URL into the part before its fragment, and the mark if the fragment is one.
    pub fn split(url: &'a str) -> (&'a str, Option<Self>) {
        let (url, fragment) = url.split_once('#').unwrap_or((url, ""));
        (url, fragment.strip_prefix(PREFIX).and_then(Self::parse))
    }

    fn parse(text: &'a str) -> Option<Self> {
        match text.split_once(':') {
            Some(("worker", id)) => Some(Self::Worker { id }),
            Some(("page", rest)) => rest.split_once(':').map(|(id, cursor)| Self::Page { id, cursor }),
            _ => (text == "native").then_some(Self::Native),
        }
    }

    pub fn id(self) -> Option<&'a str> {
        match self {
            Self::Worker { id } | Self::Page { id, .. } => Some(id),
            Self::Native => None,
        }
    }

    /// `url` with this mark as its fragment.
    pub fn on(self, url: &str) -> String {
        match self {
            Self::Worker { id } => format!("{url}#{PREFIX}worker:{id}"),
            Self::Page { id, cursor } => format!("{url}#{PREFIX}page:{id}:{cursor}"),
            Self::Native => format!("{url}#{PREFIX}native"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_survives_its_url() {
        for mark in [Mark::Worker { id: "a" }, Mark::Page { id: "a", cursor: "1%3A2" }, Mark::Native] {
            assert_eq!(Mark::split(&mark.on("https://a.test/s?x")), ("https://a.test/s?x", Some(mark)));
        }
    }

    #[test]
    fn the_apps_own_fragment_is_no_mark() {
        assert_eq!(Mark::split("https://a.test/s#native"), ("https://a.test/s", None));
    }
}
