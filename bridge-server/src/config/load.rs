//! Reads the file and lays `TABWIRE_*` variables over it.

use std::path::Path;

use toml::{Table, Value};

use super::Config;
use crate::secret::Secret;

/// The tables that a variable can name, as in `TABWIRE_HISTORY_EVENTS`. `APP` is the first app.
const TABLES: [&str; 5] = ["history", "limits", "webhooks", "tls", "app"];
const TOP_LEVEL: [&str; 8] =
    ["listen", "data_dir", "redis_url", "metrics_token", "log_format", "heartbeat_seconds", "activity_timeout", "link"];
/// Keys whose variables are text even when they look like a number.
const TEXT: [&str; 7] = ["id", "key", "secret", "api_token", "metrics_token", "data_dir", "cert"];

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

    pub fn parse(text: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        // toml's own message quotes the line, which may hold a secret.
        let locate = |error: toml::de::Error| {
            let (before, rest) = text.split_at(text.floor_char_boundary(error.span().map_or(0, |span| span.start)));
            let line = before.matches('\n').count() + 1;
            // A pasted no-break space or curly quote looks like the real thing.
            let odd = rest.chars().next().filter(|c| !c.is_ascii()).map(|c| format!(", found U+{:04X}", u32::from(c)));
            format!("line {line}: {}{}", error.message(), odd.unwrap_or_default())
        };
        toml::from_str::<Self>(text).map_err(locate)?;
        let mut table: Table = toml::from_str(text).map_err(locate)?;
        let applied: Vec<String> =
            variables.filter_map(|(name, value)| overlay(&mut table, &name, value).map(|()| name)).collect();
        let config: Self = table.try_into().map_err(|error: toml::de::Error| {
            format!("one of {} is wrong: {}", applied.join(", "), error.to_string().trim().replace('\n', " "))
        })?;
        config.check().map(|()| config)
    }
}

/// Sets the key that a variable names, if it names one.
fn overlay(root: &mut Table, variable: &str, text: String) -> Option<()> {
    let name = variable.strip_prefix("TABWIRE_")?.to_lowercase();
    let (table, key) = if TOP_LEVEL.contains(&name.as_str()) {
        (root, name.as_str())
    } else {
        let (table, key) = name.split_once('_').filter(|(table, _)| TABLES.contains(table))?;
        let table = match table {
            "app" => root.entry("apps").or_insert(vec![Table::new()].into()).get_mut(0)?,
            _ => root.entry(table).or_insert(Table::new().into()),
        };
        (table.as_table_mut()?, key)
    };
    let value = text.parse::<Value>().ok().filter(|_| !TEXT.contains(&key)).unwrap_or(Value::String(text));
    table.insert(key.into(), value);
    Some(())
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
        let examples = ["redis_url", "metrics_token", "[tls]", "cert", "key", "allowed_origins", "auth_", "upstream"];
        let is_default = |line: &&str| {
            (line.contains(" = ") || line.starts_with('[')) && !examples.iter().any(|key| line.starts_with(key))
        };
        let template = template();
        let uncommented: Vec<&str> =
            template.lines().map(|line| line.strip_prefix("# ").filter(is_default).unwrap_or(line)).collect();
        let (stated, real) = (parse(&uncommented.join("\n"), &[]).unwrap(), parse(&template, &[]).unwrap());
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
}
