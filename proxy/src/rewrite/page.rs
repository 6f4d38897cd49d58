//! Finds the place for a tag in a page: ahead of the app's scripts, `<base>` and `<meta>` policy, and without moving the
//! declaration of the page's encoding out of the browser's sight.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
};

use encoding_rs::{Encoding, UTF_8};
use lol_html::{HtmlRewriter, Settings, doc_text, element, html_content::Element};

/// A page that has no place within this many bytes gets no tag.
const SEARCH_BYTES: usize = 128 << 10;

/// How far a browser looks for `<meta charset>`.
const PRESCAN_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    At(usize),
    Nowhere,
    /// It takes more of the page to tell.
    Undecided,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// `<html>` or `<head>`.
    Frame,
    Charset,
    /// Changes what a later tag means, or whether it may run.
    Barrier,
    Other,
}

/// What a page has up to its first content.
#[derive(Default)]
struct Prologue {
    tags: RefCell<Vec<(Role, Range<usize>)>>,
    has_text: Cell<bool>,
}

/// `start` is as much of the page as has arrived, and `charset` is what its `Content-Type` says.
pub fn place(start: &[u8], charset: Option<&str>, tag_bytes: usize) -> Place {
    let bom = Encoding::for_bom(start);
    let encoding = bom.map(|(encoding, _)| encoding).or_else(|| Encoding::for_label(charset?.as_bytes()));
    let skipped = bom.map_or(0, |(_, length)| length);
    let html = &start[skipped..];
    // PHP calls everything HTML, unless it is told otherwise.
    let is_json = matches!(html.trim_ascii_start().first(), Some(b'{' | b'['));
    if is_json || !encoding.unwrap_or(UTF_8).is_ascii_compatible() {
        return Place::Nowhere;
    }
    if b"\xEF\xBB\xBF".starts_with(start) {
        return Place::Undecided;
    }

    let prologue = Prologue::scan(html);
    let Some(first) = prologue.first_content() else {
        // Text is shown as it comes, so it is not held back.
        return if prologue.has_text.get() || html.len() >= SEARCH_BYTES { Place::Nowhere } else { Place::Undecided };
    };
    // In UTF-16 and ISO-2022-JP, a letter's bytes may look like a tag.
    if html[..first].iter().any(|byte| matches!(byte, 0 | 0x1b)) {
        return Place::Nowhere;
    }
    let place = if encoding.is_some() { Some(first) } else { prologue.sparing_charset(first, tag_bytes) };
    place.map_or(Place::Nowhere, |place| Place::At(skipped + place))
}

impl Prologue {
    fn scan(html: &[u8]) -> Self {
        let prologue = Self::default();
        let settings = Settings::new()
            .with_strict(false)
            .append_element_content_handler(element!("*", |element| {
                prologue.tags.borrow_mut().push((role(element), element.source_location().bytes()));
                Ok(())
            }))
            .append_document_content_handler(doc_text!(|text| {
                prologue.has_text.update(|has_text| has_text || !text.as_str().trim().is_empty());
                Ok(())
            }));
        let mut parser = HtmlRewriter::new(settings, |_: &[u8]| {});
        for piece in html.chunks(PRESCAN_BYTES).take(SEARCH_BYTES / PRESCAN_BYTES) {
            if parser.write(piece).is_err() || prologue.first_content().is_some() {
                break;
            }
        }
        drop(parser);
        prologue
    }

    fn first_content(&self) -> Option<usize> {
        let tags = self.tags.borrow();
        tags.iter().find(|(role, _)| matches!(role, Role::Barrier | Role::Other)).map(|(_, bytes)| bytes.start)
    }

    /// `place`, unless a tag there would push the declaration too far. The tag then follows it, if it can.
    fn sparing_charset(&self, place: usize, tag_bytes: usize) -> Option<usize> {
        let tags = self.tags.borrow();
        let Some(index) = tags.iter().position(|(role, _)| *role == Role::Charset) else { return Some(place) };
        let end = tags[index].1.end;
        if end <= place || end > PRESCAN_BYTES || end + tag_bytes <= PRESCAN_BYTES {
            return Some(place);
        }
        tags[..index].iter().all(|(role, _)| *role != Role::Barrier).then_some(end)
    }
}

fn role(element: &Element) -> Role {
    let stands_for = |header| element.get_attribute("http-equiv").is_some_and(|name| name.eq_ignore_ascii_case(header));
    match element.tag_name().as_str() {
        "html" | "head" => Role::Frame,
        "meta" if element.has_attribute("charset") || stands_for("content-type") => Role::Charset,
        "meta" if stands_for("content-security-policy") => Role::Barrier,
        "base" | "template" => Role::Barrier,
        _ => Role::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` marks the place in `expected`. The page is judged each time that another `step` bytes have arrived.
    #[track_caller]
    fn assert_place(expected: &[u8], charset: Option<&str>, step: usize) {
        let page: Vec<u8> = expected.iter().copied().filter(|byte| *byte != b'@').collect();
        let lengths = (step..page.len()).step_by(step).chain([page.len()]);
        let found = lengths.map(|length| place(&page[..length], charset, 100)).find(|place| *place != Place::Undecided);
        let marked = expected.iter().position(|byte| *byte == b'@').map_or(Place::Nowhere, Place::At);
        assert_eq!(found, Some(marked), "{}", expected.escape_ascii());
    }

    #[test]
    fn the_place_is_the_same_however_the_page_is_split() {
        let pages: [&[u8]; 9] = [
            b"<!doctype html><html><head><meta charset=utf-8>@<base href=//cdn><script>a<b</script>",
            b"\xEF\xBB\xBF<!DOCTYPE html>\r\n<!-- <head> --><HTML lang='en'>\r\n<HEAD>\r\n@<TITLE>x</TITLE>",
            b"<html><head>@<meta http-equiv='Content-Security-Policy' content=\"script-src 'none'\">",
            b"<meta http-equiv=Content-Type content='text/html; charset=latin1'>@<p title=\xE9>caf\xE9 <b",
            b"<html><head></head>@<body onload=go()><svg><![CDATA[<p>]]></svg><!-- open",
            b"plain text",
            b" {\"html\": \"<html><p>\"}",
            b"\xFF\xFE<\0p\0>\0<h>\0",
            b"\x1b$B<h>!\x1b(B",
        ];
        for page in pages {
            for step in 1..=page.len() {
                assert_place(page, None, step);
            }
        }
    }

    #[test]
    fn a_page_in_utf_16_has_no_place() {
        assert_place(b"<h>\0", Some("UTF-16LE"), 4);
    }

    #[test]
    fn a_late_declaration_of_the_encoding_stays_in_sight() {
        let title = format!("<title>{}</title>", "x".repeat(950));
        assert_place(format!("{title}<meta charset=koi8-r>@<p>").as_bytes(), None, 2000);
        assert_place(format!("@{title}<meta charset=koi8-r><p>").as_bytes(), Some("koi8-r"), 2000);
        assert_place(format!("<base href=//cdn>{title}<meta charset=koi8-r><p>").as_bytes(), None, 2000);
    }

    #[test]
    fn the_search_has_an_end() {
        let page = |bytes| format!("<html data-state='{}'>", "x".repeat(bytes));
        assert_place(format!("{}@<p>", page(SEARCH_BYTES / 2)).as_bytes(), None, 50_000);
        assert_place(format!("{}<p>", page(SEARCH_BYTES)).as_bytes(), None, 50_000);
    }
}
