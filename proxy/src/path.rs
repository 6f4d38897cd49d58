//! Compares a request's path with a prefix, so that no spelling of a path reaches outside the prefix that it matched.
//!
//! Servers disagree on what a path means. Some decode `%2F`, read `\` as `/`, merge slashes or drop `;parameters` before
//! they resolve `..`, and some resolve nothing. A path is passed on as it came, so all those readings must agree.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// How much of a path goes into a log line.
pub const SHOWN_BYTES: usize = 200;

/// A prefix of whole segments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix {
    written: String,
    segments: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Inside,
    Outside,
    /// Inside for one server, and outside for another.
    Ambiguous,
}

impl Prefix {
    pub fn new(text: &str) -> Self {
        let written = text.trim_end_matches('/');
        Self { written: written.into(), segments: segments(&decode(written)).map(Vec::from).collect() }
    }

    pub fn depth(&self) -> usize {
        self.segments.len()
    }

    pub fn locate(&self, path: &str) -> Position {
        if self.depth() == 0 {
            return Position::Inside;
        }
        let decoded = decode(path);
        let has_hidden_separator = decoded.iter().copied().filter(is_separator).count() != path.matches('/').count();
        let mut trail = Vec::new();
        let mut has_entered = false;
        let mut may_climb_out = false;
        for segment in segments(&decoded) {
            if segment == b".." {
                trail.pop();
                may_climb_out |= has_hidden_separator || trail.len() < self.depth();
            } else {
                trail.push(segment);
                has_entered |= trail == self.segments;
            }
        }
        let begins_inside =
            path.strip_prefix(&self.written).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        match has_entered {
            true if begins_inside && !may_climb_out => Position::Inside,
            true => Position::Ambiguous,
            false => Position::Outside,
        }
    }
}

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.starts_with('/') && !text.contains(['?', '*']) && !text.contains("/..") {
            true => Ok(Self::new(&text)),
            false => Err(format!("path {text:?} must be a plain prefix, such as \"/api\"")),
        }
    }
}

/// The part of a path that is fit for a log. Java's servers put a session's id behind a `;`.
pub fn shown(path: &str) -> &str {
    let path = path.split(';').next().unwrap_or_default();
    &path[..path.floor_char_boundary(SHOWN_BYTES)]
}

fn decode(path: &str) -> Cow<'_, [u8]> {
    percent_decode_str(path).into()
}

/// As the most eager server would split a path.
fn segments(decoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let names = decoded.split(is_separator).filter_map(|segment| segment.split(|byte| *byte == b';').next());
    names.filter(|name| !matches!(*name, b"" | b"."))
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_all(prefix: &str, paths: &[&str], expected: Position) {
        for path in paths {
            assert_eq!(Prefix::new(prefix).locate(path), expected, "{path}");
        }
    }

    #[test]
    fn a_path_is_inside_or_outside_only_if_every_server_would_say_so() {
        let inside = ["/api", "/api/", "/api/a%2Fb//c", "/api/a/../b", "/api/a;v=1/..b", "/api/./%FF"];
        assert_all("/api/", &inside, Position::Inside);
        assert_all("/api/", &["/", "/apiary", "/x/api", "/x/../y", "/x/a%2F..%2Fb"], Position::Outside);
        let leaving = ["/api/../x", "/api/%2e%2E/x", "/api/..%2Fx", "/api/..\\x", "/api/..;/x", "/api//../x"];
        assert_all("/api/", &leaving, Position::Ambiguous);
        let entering = ["/x/../api/y", "//api/x", "/%61pi/x", "/api%2Fx", "/api/a%2Fb/../../x", "/%61pi/..;/x"];
        assert_all("/api/", &entering, Position::Ambiguous);
    }

    #[test]
    fn the_root_holds_everything() {
        assert_all("/", &["/", "*", "/../x", "/a%2F..%2Fb"], Position::Inside);
    }
}
