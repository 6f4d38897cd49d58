//! Compares a request's path with a prefix, so that no spelling of a path reaches outside the prefix that it matched.
//!
//! Servers disagree on what a path means. Some decode `%2F`, read `\` as `/`, merge slashes or drop `;parameters` before
//! they resolve `..`, and some resolve nothing. A path is passed on as it came, so it must be safe in every reading.

use percent_encoding::percent_decode_str;

/// How much of a path goes into a log line.
pub const SHOWN_BYTES: usize = 200;

/// A prefix of whole segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    written: String,
    segments: Vec<Vec<u8>>,
}

/// A path, as the most eager server would clean it.
pub struct CleanPath<'a> {
    written: &'a str,
    segments: Vec<Vec<u8>>,
    /// The fewest segments that a `..` may leave standing.
    floor: usize,
}

impl Prefix {
    pub fn new(text: &str) -> Self {
        let written = text.trim_end_matches('/');
        Self { written: written.into(), segments: CleanPath::new(written).segments }
    }

    pub fn depth(&self) -> usize {
        self.segments.len()
    }

    /// Whether the path is below this prefix once it is cleaned.
    pub fn matches(&self, path: &CleanPath) -> bool {
        path.segments.starts_with(&self.segments)
    }

    /// Whether the path is below this prefix in every reading.
    pub fn confines(&self, path: &CleanPath) -> bool {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with('/');
        self.depth() == 0
            || path.floor >= self.depth() && path.written.strip_prefix(&self.written).is_some_and(is_below)
    }
}

impl<'a> CleanPath<'a> {
    pub fn new(written: &'a str) -> Self {
        let decoded: Vec<u8> = percent_decode_str(written).collect();
        let is_separator = |byte: &u8| matches!(byte, b'/' | b'\\');
        let has_plain_separators = decoded.iter().copied().filter(is_separator).count() == written.matches('/').count();
        let mut path = Self { written, segments: Vec::new(), floor: usize::MAX };
        for segment in decoded.split(is_separator) {
            match segment.split(|byte| *byte == b';').next().unwrap_or_default() {
                b"" | b"." => {}
                b".." => {
                    path.segments.pop();
                    path.floor = if has_plain_separators { path.floor.min(path.segments.len()) } else { 0 };
                }
                name => path.segments.push(name.to_vec()),
            }
        }
        path
    }
}

/// The part of a path that is fit for a log. Java's servers put a session's id behind a `;`.
pub fn shown(path: &str) -> &str {
    let path = path.split(';').next().unwrap_or_default();
    &path[..path.floor_char_boundary(SHOWN_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(path: &str) -> &'static str {
        let prefix = Prefix::new("/api/");
        let path = CleanPath::new(path);
        match (prefix.matches(&path), prefix.confines(&path)) {
            (true, true) => "inside",
            (true, false) => "ambiguous",
            (false, _) => "outside",
        }
    }

    #[test]
    fn a_path_is_inside_only_if_every_server_would_say_so() {
        for path in ["/api", "/api/", "/api/a%2Fb//c", "/api/a/../b", "/api/a;v=1/..b", "/api/./%FF"] {
            assert_eq!(judge(path), "inside", "{path}");
        }
        for path in ["/apiary", "/api/../x", "/api/%2e%2E/x", "/api/..%2Fx", "/api/..\\x", "/api/..;/x", "/api//../x"] {
            assert_eq!(judge(path), "outside", "{path}");
        }
        for path in ["/x/../api/y", "/api/../api", "//api/x", "/%61pi/x", "/api%2Fx", "/api/a%2Fb/../../x"] {
            assert_eq!(judge(path), "ambiguous", "{path}");
        }
    }

    #[test]
    fn the_root_holds_everything() {
        for path in ["/", "*", "/../x", "/a%2F..%2Fb"] {
            let path = CleanPath::new(path);
            assert!(Prefix::new("/").matches(&path) && Prefix::new("").confines(&path));
        }
    }
}
