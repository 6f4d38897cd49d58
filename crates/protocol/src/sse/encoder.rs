//! Writes an event stream. Every block uses LF alone and holds one blank line, at its end; the link relies on both.

/// One event. No text in any field can start another field or event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// The reader's next `Last-Event-ID`. Only its first line is sent.
    pub id: Option<&'a str>,
    /// The event's type, `message` if absent. Only its first line is sent.
    pub name: Option<&'a str>,
    /// Any text. SSE cannot carry a CR, so CR and CRLF arrive as LF.
    pub data: &'a str,
}

impl Event<'_> {
    pub fn encode(&self) -> String {
        let mut block = String::with_capacity(self.data.len() + self.name.map_or(0, str::len) + 48);
        for (name, value) in [("id", self.id), ("event", self.name)] {
            if let Some(value) = value.and_then(|value| lines(value).next()) {
                field(&mut block, name, value);
            }
        }
        for line in lines(self.data) {
            field(&mut block, "data", line);
        }
        block + "\n"
    }
}

/// A comment that keeps proxies from timing out, and moves the reader's cursor without firing an event.
pub fn heartbeat(id: &str) -> String {
    let mut block = String::from(":\n");
    field(&mut block, "id", lines(id).next().unwrap_or_default());
    block + "\n"
}

/// Sets how long the reader waits before it reconnects.
pub fn retry(milliseconds: u32) -> String {
    format!("retry: {milliseconds}\n\n")
}

fn field(block: &mut String, name: &str, value: &str) {
    block.extend([name, ": ", value, "\n"]);
}

/// Splits at CRLF, CR and LF. A search for one character is many times faster than one for either, or for a pair.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\r').enumerate().flat_map(|(index, part)| {
        let follows_cr = index > 0;
        part.strip_prefix('\n').filter(|_| follows_cr).unwrap_or(part).split('\n')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_data_still_fires_a_listener() {
        assert_eq!(Event { name: Some("ping"), ..Event::default() }.encode(), "event: ping\ndata: \n\n");
    }

    #[test]
    fn every_kind_of_line_end_starts_a_data_line() {
        let event = Event { data: " a\r\nb\rc\n", ..Event::default() };
        assert_eq!(event.encode(), "data:  a\ndata: b\ndata: c\ndata: \n\n");
    }

    #[test]
    fn a_name_or_id_cannot_add_a_field() {
        let event = Event { id: Some("1\rretry: 1"), name: Some("a\ndata: b"), data: "x" };
        assert_eq!(event.encode(), "id: 1\nevent: a\ndata: x\n\n");
    }
}
