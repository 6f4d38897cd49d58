//! Reads the file, and lays variables and flags over it.

use std::path::Path;

use serde::Deserialize;
use tabwire_common::secret::Secret;
use toml::de::{DeTable, Deserializer};
use url::Url;

use super::{Config, secret_files, variables::Variables};

type Keys = config::Map<String, config::Value>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// A commented file with fresh credentials.
pub fn template() -> String {
    ["{key}", "{secret}", "{api_token}"]
        .iter()
        .fold(include_str!("template.toml").to_owned(), |text, slot| text.replace(slot, Secret::generate().expose()))
}

impl Config {
    /// Later `variables` override earlier ones, and all of them the file.
    pub fn load(file: Option<&Path>, variables: impl Iterator<Item = (String, String)>) -> Result<Self, ConfigError> {
        let Some(file) = file else { return Self::parse("", variables).map_err(ConfigError) };
        std::fs::read(file)
            .map_err(|error| error.to_string())
            .and_then(|bytes| Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, variables))
            .map_err(|problem| ConfigError(format!("{}: {problem}", file.display())))
    }

    /// A node with no file, that stands before the app at `url`.
    pub fn for_url(url: Url, variables: impl Iterator<Item = (String, String)>) -> Result<Self, ConfigError> {
        let mut config = Self::merge(Keys::new(), variables).map_err(ConfigError)?;
        let proxy = config.proxy.get_or_insert_default();
        if proxy.targets.is_empty() {
            proxy.targets = tabwire_proxy::Config::for_url(url).targets;
        }
        config.check().map(|()| config).map_err(ConfigError)
    }

    fn parse(text: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let config = Self::merge(read_file(text)?, variables)?;
        config.check().map(|()| config)
    }

    fn merge(file: Keys, variables: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let variables = Variables::read(variables)?;
        let merged = layer(file, &variables).map_err(|error| format!("a TABWIRE_ variable is wrong: {error}"))?;
        let mut config: Self = serde_path_to_error::deserialize(merged).map_err(|error| {
            format!("{} is wrong: {}", variables.blame(&error.path().to_string()), error.inner().message())
        })?;
        config.ignored_variables = variables.ignored;
        Ok(config)
    }
}

/// Checks the file by itself, while a mistake can still be named by its line.
fn read_file(text: &str) -> Result<Keys, String> {
    // toml's own message quotes the line, which may hold a secret.
    let locate = |error: toml::de::Error| locate(text, error.span().map_or(0, |span| span.start), error.message());
    let mut table = DeTable::parse(text).map_err(locate)?;
    secret_files::substitute(table.get_mut()).map_err(|(offset, problem)| self::locate(text, offset, &problem))?;
    Config::deserialize(Deserializer::from(table.clone())).map_err(locate)?;
    Deserialize::deserialize(Deserializer::from(table)).map_err(locate)
}

fn locate(text: &str, offset: usize, problem: &str) -> String {
    let (before, rest) = text.split_at(text.floor_char_boundary(offset));
    let line = before.matches('\n').count() + 1;
    // A pasted no-break space or curly quote looks like the real thing.
    let odd = rest.chars().next().filter(|c| !c.is_ascii()).map(|c| format!(", found U+{:04X}", u32::from(c)));
    format!("line {line}: {problem}{}", odd.unwrap_or_default())
}

/// Gives TOML, whose types are strict: the library's own reading would round 1.5 to 2.
fn layer(file: Keys, variables: &Variables) -> Result<toml::Table, config::ConfigError> {
    let mut layers = config::Config::builder();
    for (key, value) in file {
        layers = layers.set_default(key, value)?;
    }
    for setting in &variables.settings {
        layers = layers.set_override(&setting.path, setting.value.clone())?;
    }
    layers.build()?.try_deserialize()
}

#[cfg(test)]
mod tests {
    use super::*;

    const APP: &str = "[[apps]]\nid = 1\nkey = 'k'\nsecret = 's'\n";

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        Config::parse(text, variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn the_template_states_the_real_defaults() {
        let examples = [
            "Any ",
            "redis_url",
            "metrics_token",
            "admin_token",
            "[tls]",
            "cert",
            "ca_cert",
            "key",
            "previous_",
            "limits",
            "allowed_origins",
            "auth_",
            "push",
            "upstream",
            "[proxy]",
            "targets",
            "access_log",
            "origins",
            "[proxy.",
            "paths",
            "percent",
            "answer_seconds",
            "upload_seconds",
            "max_bytes",
        ];
        let is_default = |line: &&str| {
            (line.contains(" = ") || line.starts_with('[')) && !examples.iter().any(|key| line.starts_with(key))
        };
        let template = template();
        let uncommented: Vec<&str> =
            template.lines().map(|line| line.strip_prefix("# ").filter(is_default).unwrap_or(line)).collect();
        let stated = parse(&uncommented.join("\n"), &[]).unwrap();
        let real = parse(&template, &[]).unwrap();
        assert_eq!(format!("{stated:?}"), format!("{real:?}"));
    }

    #[test]
    fn an_unknown_key_is_named_with_its_line_but_not_its_value() {
        let problem = parse(&format!("{APP}secert = 'hunter2'"), &[]).unwrap_err();
        assert!(problem.starts_with("line 5: unknown field `secert`"), "{problem}");
        assert!(!problem.contains("hunter2"));
    }

    #[test]
    fn an_invisible_character_is_named() {
        let problem = parse("listen =\u{a0}'127.0.0.1:1'", &[]).unwrap_err();
        assert!(problem.starts_with("line 1:") && problem.ends_with("U+00A0"), "{problem}");
    }

    #[test]
    fn variables_override_the_file() {
        let variables = [("TABWIRE_HISTORY_EVENTS", "7"), ("TABWIRE_APP_SECRET", "1e5"), ("TABWIRE_OTHER", "x")];
        let config = parse(&format!("[history]\nevents = 1\n{APP}"), &variables).unwrap();
        assert_eq!((config.history.events, config.apps[0].secret.expose()), (7, "1e5"));
    }

    #[test]
    fn variables_alone_can_describe_an_app() {
        let variables = [("TABWIRE_APP_ID", "007"), ("TABWIRE_APP_KEY", "k"), ("TABWIRE_APP_SECRET", "s")];
        assert_eq!(parse("", &variables).unwrap().apps[0].id, "007");
    }

    #[test]
    fn a_bad_variable_is_named() {
        let problem = parse(APP, &[("TABWIRE_LIMITS_CONNECTIONS", "many")]).unwrap_err();
        assert!(problem.contains("TABWIRE_LIMITS_CONNECTIONS"), "{problem}");
    }

    #[test]
    fn a_variable_can_hold_a_list() {
        let config = parse(APP, &[("TABWIRE_APP_ALLOWED_ORIGINS", r#"["https://a.example"]"#)]).unwrap();
        assert_eq!(config.apps[0].allowed_origins.as_ref().map(Vec::len), Some(1));
    }

    #[test]
    fn an_empty_list_survives_the_layering() {
        let config = parse(&format!("{APP}allowed_origins = []"), &[("TABWIRE_LINK", "false")]).unwrap();
        assert_eq!((config.link, config.apps[0].allowed_origins.as_ref().map(Vec::len)), (false, Some(0)));
    }

    #[test]
    fn a_misspelt_variable_is_an_error_and_a_foreign_one_is_not() {
        for name in ["TABWIRE_REDIS_URI", "TABWIRE_DATADIR", "TABWIRE_LIMIT_CONNECTIONS", "TABWIRE_APP_SECERT"] {
            let problem = parse(APP, &[(name, "1")]).unwrap_err();
            assert!(problem.contains(name), "{problem}");
        }
        let foreign = ["TABWIRE_BIN", "TABWIRE_URL", "TABWIRE_REDIS_SERVICE_HOST", "TABWIRE_APP_PORT_80_TCP"];
        let config = parse(APP, &foreign.map(|name| (name, "x"))).unwrap();
        assert_eq!(config.ignored_variables, ["TABWIRE_BIN"]);
    }

    #[test]
    fn an_app_overrides_the_limits_that_are_not_the_nodes() {
        let config = parse(&format!("[limits]\nchannels = 7\n{APP}limits = {{ event_bytes = 99 }}"), &[]).unwrap();
        let limits = config.for_bridge().limits_of(&config.apps[0]).unwrap();
        assert_eq!((limits.channels, limits.event_bytes), (7, 99));
        for key in ["connections = 1", "event_bytes = 0", "evnt_bytes = 1"] {
            let problem = parse(&format!("{APP}limits = {{ {key} }}"), &[]).unwrap_err();
            assert!(problem.starts_with("apps[0].limits") && problem.contains(&key[..5]), "{problem}");
        }
    }
}
