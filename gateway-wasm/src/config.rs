//! `self.tabwireConfig`: which requests the gateway takes, and how it shares them.

use crate::request::Request;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// A joining tab gets a request of its own, and older tabs are handed over to it.
    #[default]
    Share,
    /// A joining tab reads the open upstream from its next event.
    Live,
    /// Left to the browser.
    Direct,
}

impl Mode {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Share, Self::Live, Self::Direct].into_iter().find(|mode| mode.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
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
    /// Takes the request whatever its `Accept` says.
    pub claim: bool,
}

/// How one stream is to be handled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    pub ignore_params: Vec<String>,
}

impl Config {
    /// The policy for a GET of `url`, or `None` if it is not a request for a stream.
    pub fn policy(&self, url: &str, accept: &str) -> Option<Policy> {
        let rule = self.rules.iter().find(|rule| rule.matches(url));
        (accept.split(',').any(is_event_stream) || rule.is_some_and(|rule| rule.claim)).then(|| Policy {
            mode: rule.and_then(|rule| rule.mode).unwrap_or(self.mode),
            ignore_params: rule.map(|rule| rule.ignore_params.clone()).unwrap_or_default(),
        })
    }
}

impl Rule {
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
            assert_eq!(config.policy(url, "text/event-stream").map(|policy| policy.mode), Some(mode), "{url}");
        }
    }

    #[test]
    fn only_a_claim_takes_a_request_that_does_not_accept_a_stream() {
        let claim = Rule { claim: true, ..rule("/feed", Mode::Share) };
        let config = Config { mode: Mode::Share, rules: vec![claim, rule("/*", Mode::Live)] };
        assert!(config.policy("https://a.test/feed", "*/*").is_some());
        assert!(config.policy("https://a.test/other", "*/*").is_none());
        assert!(config.policy("https://a.test/other", "text/event-streams").is_none());
        assert!(config.policy("https://a.test/other", "application/json, Text/Event-Stream;q=0.9").is_some());
    }
}
