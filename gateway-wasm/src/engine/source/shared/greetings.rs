//! Finds out whether a key's streams are *bound*: each is greeted with an id, by which its page then addresses it.
//!
//! The worker sees the page's other requests. So a stream is known to be bound once a word that only one greeting held
//! comes back in one of them.

use std::collections::VecDeque;

use crate::engine::io::UpstreamId;

/// How much of a greeting, and how many words of all a key's greetings, are kept.
const MAX_WORDS_OF_EVENT: usize = 64;
const MAX_WORDS: usize = 1024;
const MAX_WORD_BYTES: usize = 256;

/// A word this long is recognised inside a longer one.
const DISTINCT_BYTES: usize = 6;

#[derive(Default)]
pub struct Greetings {
    words: VecDeque<Word>,
    /// A greeting was that of a protocol which is known to bind.
    is_declared: bool,
}

struct Word {
    text: String,
    /// The one connection that said it, if no other has.
    only_on: Option<UpstreamId>,
    was_sent_back: bool,
}

impl Greetings {
    pub fn learn(&mut self, upstream: UpstreamId, name: Option<&str>, text: &str) {
        // MCP's SSE transport, PocketBase, and a bridge in both its formats.
        const BRIDGE: &str = "pusher:connection_established";
        self.is_declared |= matches!(name, Some("endpoint" | "PB_CONNECT" | BRIDGE)) || text.contains(BRIDGE);
        for text in words(text).filter(|word| word.len() <= MAX_WORD_BYTES).take(MAX_WORDS_OF_EVENT) {
            match self.words.iter_mut().find(|word| word.text == text) {
                Some(word) => word.only_on = word.only_on.filter(|other| *other == upstream),
                None => {
                    self.words.truncate(MAX_WORDS - 1);
                    self.words.push_front(Word { text: text.into(), only_on: Some(upstream), was_sent_back: false });
                }
            }
        }
    }

    /// Whether a page could yet send back something that would matter.
    pub fn are_in_question(&self) -> bool {
        self.words.iter().any(|word| word.only_on.is_some() && !word.was_sent_back)
    }

    /// `request` is the text of a page's request.
    pub fn note_request(&mut self, request: &str) {
        let sent: Vec<_> = words(request).collect();
        for word in self.words.iter_mut().filter(|word| word.only_on.is_some() && !word.was_sent_back) {
            let text = word.text.as_str();
            word.was_sent_back =
                if text.len() < DISTINCT_BYTES { sent.contains(&text) } else { request.contains(text) };
        }
    }

    /// Unless the connections have differed, the word may be from a broadcast that began before the others joined.
    pub fn bind(&self, have_differed: bool) -> bool {
        self.is_declared || have_differed && self.words.iter().any(|word| word.was_sent_back && word.only_on.is_some())
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '-' | '_' | '.');
    text.split(is_separator).map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty())
}
