//! Reads an event stream as a browser does, however the network chunked it.

use std::mem::take;

/// The default bound on one event's data, and on one line.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

/// The byte order mark. A reader ignores it at the start of a stream, and nowhere else.
pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// What an `EventSource` would dispatch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Event {
    /// The stream's last event id, which an earlier block may have set.
    pub id: String,
    /// The event's type, `message` unless the block names one.
    pub name: String,
    pub data: String,
    /// The event was above the decoder's limit, and `data` is only its start.
    pub truncated: bool,
}

/// Everything up to a blank line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The id that this block set. An empty one clears the reader's cursor.
    pub id: Option<String>,
    /// Absent if the block had no `data` field.
    pub event: Option<Event>,
}

/// Any bytes are a valid event stream, so decoding cannot fail. Memory is bounded by a few times the limit.
#[derive(Clone, Debug)]
pub struct Decoder {
    limit: usize,
    line: Vec<u8>,
    on_first_line: bool,
    after_cr: bool,
    fields: Option<Fields>,
    last_id: String,
    retry: Option<u32>,
}

#[derive(Clone, Debug, Default)]
struct Fields {
    id: Option<String>,
    name: String,
    data: Option<Vec<u8>>,
    truncated: bool,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::with_limit(MAX_EVENT_BYTES)
    }
}

impl Decoder {
    /// A decoder that keeps at most `limit` bytes of an event's data.
    pub fn with_limit(limit: usize) -> Self {
        Self {
            limit,
            line: Vec::new(),
            on_first_line: true,
            after_cr: false,
            fields: None,
            last_id: String::new(),
            retry: None,
        }
    }

    /// Returns the events that this chunk completes.
    pub fn push(&mut self, mut chunk: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        while !chunk.is_empty() {
            let (read, block) = self.step(chunk);
            events.extend(block.and_then(|block| block.event));
            chunk = &chunk[read..];
        }
        events
    }

    /// Reads to the end of the next block, or of the chunk if that comes first. Returns how many bytes it read, and
    /// the block if they completed one.
    pub fn step(&mut self, chunk: &[u8]) -> (usize, Option<Block>) {
        let mut read = usize::from(!chunk.is_empty() && take(&mut self.after_cr) && chunk[0] == b'\n');
        while let Some(length) = chunk[read..].iter().position(|byte| matches!(byte, b'\r' | b'\n')) {
            self.extend_line(&chunk[read..read + length]);
            read += length;
            self.after_cr = &chunk[read..] == b"\r";
            read += if chunk[read..].starts_with(b"\r\n") { 2 } else { 1 };
            if let Some(block) = self.end_line() {
                return (read, Some(block));
            }
        }
        self.extend_line(&chunk[read..]);
        (chunk.len(), None)
    }

    /// Whether no line or event is half read, so that another stream's events could follow.
    pub fn is_between_events(&self) -> bool {
        self.fields.is_none() && self.current_line().is_empty()
    }

    /// What a reconnect would send as `Last-Event-ID`. Empty for none.
    pub fn last_event_id(&self) -> &str {
        &self.last_id
    }

    /// The reconnection time in milliseconds, if the stream has set one.
    pub fn retry(&self) -> Option<u32> {
        self.retry
    }

    fn current_line(&self) -> &[u8] {
        self.line.strip_prefix(BOM).filter(|_| self.on_first_line).unwrap_or(&self.line)
    }

    /// Keeps just enough of a long line for its value to be seen to exceed the limit.
    fn extend_line(&mut self, bytes: &[u8]) {
        let room = self.limit.saturating_add(BOM.len() + "event: ".len() + 1) - self.line.len();
        self.line.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn end_line(&mut self) -> Option<Block> {
        let skipped = self.line.len() - self.current_line().len();
        self.on_first_line = false;
        let line = take(&mut self.line);
        match &line[skipped..] {
            [] => return Some(self.end_block()),
            [b':', ..] => {}
            field => self.set_field(field),
        }
        None
    }

    fn set_field(&mut self, line: &[u8]) {
        let colon = line.iter().position(|byte| *byte == b':').unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match &line[..colon] {
            b"data" => {
                let fields = self.fields.get_or_insert_default();
                let separator: &[u8] = if fields.data.is_some() { b"\n" } else { b"" };
                let data = fields.data.get_or_insert_default();
                data.extend_from_slice(separator);
                data.extend_from_slice(value);
                fields.truncated |= data.len() > self.limit;
                data.truncate(self.limit);
            }
            b"event" => self.fields.get_or_insert_default().name = text(value),
            b"id" if !value.contains(&0) => self.fields.get_or_insert_default().id = Some(text(value)),
            b"retry" if value.iter().all(u8::is_ascii_digit) => self.retry = text(value).parse().ok().or(self.retry),
            _ => {}
        }
    }

    fn end_block(&mut self) -> Block {
        let Fields { id, name, data, truncated } = self.fields.take().unwrap_or_default();
        if let Some(id) = &id {
            self.last_id.clone_from(id);
        }
        let name = if name.is_empty() { "message".into() } else { name };
        Block { id, event: data.map(|data| Event { id: self.last_id.clone(), name, data: text(&data), truncated }) }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
