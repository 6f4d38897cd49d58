//! Puts bytes into a body as it streams, or leaves the body as it came if it has no place for them.

use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use tokio::time::timeout;

use super::page::Place;
use crate::coding::Reader;

/// How long a head waits for the start of its body.
const PATIENCE: Duration = Duration::from_secs(1);

pub enum Spliced {
    /// The body as it came, in its own coding.
    Untouched(Body),
    /// The text, with the addition.
    Added(Body),
    /// The text, which gets the addition if it turns out to have a place.
    Pending(Body),
}

struct Search {
    reader: Reader,
    text: Vec<u8>,
    place: Option<usize>,
}

/// `find` is given the text so far, each time that there is more.
pub async fn splice(reader: Reader, addition: Bytes, find: impl Fn(&[u8]) -> Place + Send + 'static) -> Spliced {
    let mut search = Box::pin(Search::run(reader, find));
    match timeout(PATIENCE, &mut search).await {
        Ok(Search { reader, place: None, .. }) => Spliced::Untouched(reader.rewind()),
        Ok(search) => Spliced::Added(search.into_text(&addition)),
        Err(_) => {
            let frames = stream::once(search).flat_map(move |search| BodyStream::new(search.into_text(&addition)));
            Spliced::Pending(Body::new(StreamBody::new(frames)))
        }
    }
}

impl Search {
    async fn run(mut reader: Reader, find: impl Fn(&[u8]) -> Place) -> Self {
        let mut text = Vec::new();
        while let Ok(Some(piece)) = reader.next().await {
            text.extend_from_slice(&piece);
            match find(&text) {
                Place::At(place) => return Self { reader, text, place: Some(place) },
                Place::Nowhere => break,
                Place::Undecided => {}
            }
        }
        Self { reader, text, place: None }
    }

    fn into_text(self, addition: &[u8]) -> Body {
        let text = match self.place {
            Some(place) => [&self.text[..place], addition, &self.text[place..]].concat(),
            None => self.text,
        };
        self.reader.commit(text.into())
    }
}
