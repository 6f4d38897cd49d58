//! `self.tabwireConfig`: which requests the gateway takes, and how it shares them.

use crate::request::Request;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// As `Share` once the site would otherwise freeze. Until then, only a proven broadcast is merged.
    #[default]
    Auto,
    /// A joining stream gets a request of its own, and older streams move to it or restart with it.
    Share,
    /// A joining stream reads the open upstream from its next event.
    Live,
    /// Left to the browser.
    Direct,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Share, Self::Live, Self::Direct];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Share => "share",
            Self::Live => "live",
            Self::Direct => "direct",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub mode: Mode,
    /// The first rule that matches decides.
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// A path on any origin, or an origin and a path. `*` stands for any text.
    pub path: String,
    pub mode: Option<Mode>,
    /// Query parameters that do not tell streams apart.
    pub ignore_params: Vec<String>,
    /// Headers that do not tell streams apart, besides those of the common tracers.
    pub ignore_headers: Vec<String>,
    /// Query parameters that hold the cursor, besides the spellings of `lastEventId`.
    pub cursor_params: Vec<String>,
    /// Takes a GET whatever its `Accept` says.
    pub claim: bool,
}

impl Config {
    /// The rule for `url`, with its mode filled in. A URL that no rule matches gets the defaults.
    pub fn rule_for(&self, url: &str) -> Rule {
        let rule = self.rules.iter().find(|rule| rule.matches(url)).cloned().unwrap_or_default();
        Rule { mode: rule.mode.or(Some(self.mode)), ..rule }
    }
}

impl Rule {
    /// Whether a request that this rule matches asks for a stream.
    pub fn takes(&self, method: &str, accept: &str) -> bool {
        accept.split(',').any(is_event_stream) || (self.claim && method == "GET")
    }

    pub fn has_valid_path(&self) -> bool {
        ["/", "*", "http://", "https://"].iter().any(|start| self.path.starts_with(start)) && !self.path.contains('?')
    }

    fn matches(&self, url: &str) -> bool {
        let url = url.split(['?', '#']).next().unwrap_or(url);
        let start = if self.path.starts_with('/') { Request::origin_of(url).len() } else { 0 };
        glob(&self.path, &url[start..])
    }
}

/// Whether a media type, with or without parameters, is that of an event stream.
pub fn is_event_stream(media_type: &str) -> bool {
    media_type.split(';').next().is_some_and(|essence| essence.trim_ascii().eq_ignore_ascii_case("text/event-stream"))
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(path: &str, mode: Mode) -> Rule {
        Rule { path: path.into(), mode: Some(mode), ..Rule::default() }
    }

    #[test]
    fn the_first_matching_rule_decides() {
        let rules = vec![
            rule("https://b.test/*", Mode::Share),
            rule("/llm/*/stream", Mode::Direct),
            rule("/llm/*", Mode::Live),
            rule("/a*a*a", Mode::Live),
        ];
        let config = Config { mode: Mode::Share, rules };
        for (url, mode) in [
            ("https://a.test/llm/1/2/stream?x=1#y", Mode::Direct),
            ("https://a.test/llm/stream", Mode::Live),
            ("https://b.test/llm/stream", Mode::Share),
            ("https://a.test/v2/llm/1", Mode::Share),
            ("https://a.test/x?/llm/1", Mode::Share),
            ("https://a.test/aaa", Mode::Live),
            ("https://a.test/aa", Mode::Share),
        ] {
            assert_eq!(config.rule_for(url).mode, Some(mode), "{url}");
        }
    }

    #[test]
    fn only_a_claim_takes_a_request_that_does_not_accept_a_stream() {
        let claim = Rule { claim: true, ..rule("/feed", Mode::Share) };
        let config = Config { rules: vec![claim, rule("/*", Mode::Live)], ..Config::default() };
        let takes = |method, url, accept| config.rule_for(url).takes(method, accept);
        assert!(takes("GET", "https://a.test/feed", "*/*"));
        assert!(!takes("POST", "https://a.test/feed", "*/*"));
        assert!(!takes("GET", "https://a.test/other", "*/*"));
        assert!(!takes("GET", "https://a.test/other", "text/event-streams"));
        assert!(takes("GET", "https://a.test/other", "application/json, Text/Event-Stream;q=0.9"));
    }
}
