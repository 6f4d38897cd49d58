//! Puts a tag into a page as it streams: ahead of the app's scripts, `<base>` and `<meta>` policy, but behind the
//! declaration of its encoding, which must stay near the start.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use lol_html::{
    MemorySettings, OutputSink, doctype, element,
    html_content::ContentType,
    send::{Element, HtmlRewriter, Settings},
};
use parking_lot::Mutex;

/// A page whose first tag or comment is longer than this is passed on as it is.
const PARSER_BYTES: usize = 1 << 20;

/// Unless `is_navigation`, only a whole document gets the tag, and a fragment of HTML does not.
pub fn inject(body: Body, tag: String, is_navigation: bool) -> Body {
    let start = Some((body.into_data_stream(), Injector::new(tag, is_navigation)));
    Body::from_stream(stream::unfold(start, async |state| {
        let (mut chunks, mut injector) = state?;
        match chunks.next().await {
            Some(chunk) => Some((chunk.map(|chunk| injector.push(chunk)), Some((chunks, injector)))),
            None => Some((Ok(injector.finish()), None)),
        }
    }))
}

struct Injector {
    /// Dropped once its work is done: the rest of the page is not parsed.
    rewriter: Option<HtmlRewriter<'static, Shared>>,
    progress: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Progress>>);

struct Progress {
    tag: Option<String>,
    is_document: bool,
    output: Vec<u8>,
}

impl OutputSink for Shared {
    fn handle_chunk(&mut self, chunk: &[u8]) {
        self.0.lock().output.extend_from_slice(chunk);
    }
}

impl Progress {
    fn visit(&mut self, element: &mut Element) {
        let declares_encoding = || {
            let equivalent = element.get_attribute("http-equiv").unwrap_or_default();
            element.has_attribute("charset") || equivalent.eq_ignore_ascii_case("content-type")
        };
        match element.tag_name().as_str() {
            "html" | "head" => self.is_document = true,
            "meta" if declares_encoding() => {}
            _ => {
                if let Some(tag) = self.tag.take().filter(|_| self.is_document) {
                    element.before(&tag, ContentType::Html);
                }
            }
        }
    }
}

impl Injector {
    fn new(tag: String, is_document: bool) -> Self {
        let progress = Shared(Arc::new(Mutex::new(Progress { tag: Some(tag), is_document, output: Vec::new() })));
        let (for_doctype, for_elements) = (progress.clone(), progress.clone());
        let memory = MemorySettings::new()
            .with_max_allowed_memory_usage(PARSER_BYTES)
            .with_graceful_bail_out_on_memory_limit_exceeded(true);
        let settings = Settings::new_send()
            .with_strict(false)
            .with_memory_settings(memory)
            .append_document_content_handler(doctype!(move |_| {
                for_doctype.0.lock().is_document = true;
                Ok(())
            }))
            .append_element_content_handler(element!("*", move |element: &mut Element| {
                for_elements.0.lock().visit(element);
                Ok(())
            }));
        Self { rewriter: Some(HtmlRewriter::new(settings, progress.clone())), progress }
    }

    fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if self.rewriter.is_none() {
            return chunk;
        }
        // In small pieces, so that the parser stops soon after the tag's place.
        while let Some(rewriter) = self.rewriter.as_mut().filter(|_| !chunk.is_empty()) {
            if rewriter.write(&chunk.split_to(chunk.len().min(512))).is_err() {
                self.rewriter = None;
            } else if self.progress.0.lock().tag.is_none() {
                self.stop();
            }
        }
        self.progress.handle_chunk(&chunk);
        self.take_output()
    }

    fn finish(&mut self) -> Bytes {
        self.stop();
        self.take_output()
    }

    /// The parser gives up, unchanged, whatever it was holding back.
    fn stop(&mut self) {
        if let Some(rewriter) = self.rewriter.take() {
            rewriter.end().ok();
        }
    }

    fn take_output(&self) -> Bytes {
        std::mem::take(&mut self.progress.0.lock().output).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(page: &[u8], chunk_bytes: usize, is_navigation: bool) -> Vec<u8> {
        let mut injector = Injector::new("@".into(), is_navigation);
        let mut output: Vec<u8> =
            page.chunks(chunk_bytes).flat_map(|chunk| injector.push(chunk.to_vec().into())).collect();
        output.extend(injector.finish());
        output
    }

    #[test]
    fn only_the_tag_is_added_however_the_page_is_split() {
        let pages: [&[u8]; 7] = [
            b"<!doctype html><html><head><meta charset=utf-8>@<base href=//cdn><script>a<b</script>",
            b"\xEF\xBB\xBF<!DOCTYPE html>\r\n<!-- <head> --><HTML lang='en'>\r\n<HEAD>\r\n@<TITLE>x</TITLE>",
            b"<html><head>@<meta http-equiv='Content-Security-Policy' content=\"script-src 'none'\">",
            b"<meta http-equiv=Content-Type content='text/html; charset=latin1'>@<p title=\xE9>caf\xE9 <b",
            b"<html><head></head>@<body onload=go()><svg><![CDATA[<p>]]></svg><!-- open",
            b"plain text",
            b"\xFF\xFE<\0h\0t\0m\0l\0>\0<\0p\0>\0",
        ];
        for expected in pages {
            let page: Vec<u8> = expected.iter().copied().filter(|byte| *byte != b'@').collect();
            for chunk_bytes in 1..=page.len() {
                assert_eq!(
                    run(&page, chunk_bytes, true).escape_ascii().to_string(),
                    expected.escape_ascii().to_string()
                );
            }
        }
    }

    #[test]
    fn a_fragment_is_left_alone() {
        assert_eq!(run(b"<li>one</li>", 5, false), b"<li>one</li>");
        assert_eq!(run(b"<!doctype html><li>one", 5, false), b"<!doctype html>@<li>one");
    }

    #[test]
    fn a_page_too_large_to_parse_is_passed_on_whole() {
        let page = format!("<html data-state='{}'><p>", "x".repeat(2 * PARSER_BYTES));
        assert!(run(page.as_bytes(), 1 << 16, true) == page.as_bytes());
    }
}
