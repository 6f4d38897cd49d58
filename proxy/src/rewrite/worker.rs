//! Puts the gateway in front of an app's own service worker. A scope has room for only one worker.

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};

pub const TYPES: &[&str] = &["text/javascript", "application/javascript", "application/x-javascript"];

pub fn compose(script: Body, gateway: Bytes) -> Body {
    let composed = stream::once(async move {
        let mut chunks = script.into_data_stream();
        let first = chunks.next().await.unwrap_or(Ok(Bytes::new()));
        // The directive counts only as a script's first statement.
        let directive = if first.as_deref().is_ok_and(is_strict) { "\"use strict\";" } else { "" };
        stream::iter([Ok(directive.into()), Ok(gateway), first]).chain(chunks)
    });
    Body::from_stream(composed.flatten())
}

fn is_strict(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    while let Some((_, after)) = comment(rest, "//", "\n").or_else(|| comment(rest, "/*", "*/")) {
        rest = after.trim_start();
    }
    rest.starts_with("\"use strict\"") || rest.starts_with("'use strict'")
}

fn comment<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    text.strip_prefix(open)?.split_once(close)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strict_mode_is_found_behind_comments_only() {
        assert!(is_strict("\u{feff}/* licence */\r\n// more\r\n'use strict';".as_bytes()));
        assert!(!is_strict(b"(() => { 'use strict'; })()"));
    }
}
