//! The event types and channels that an endpoint chose. An entry is a name, or a prefix followed by `*`.

use super::event;

const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_CHARS: usize = 200;

pub fn matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    })
}

/// Checks a choice of event types. Choosing none means the channel events.
pub fn events(patterns: Vec<String>, is_pusher_format: bool) -> Result<Vec<String>, String> {
    check("events", &patterns, |character| !character.is_control())?;
    if let Some(list) = patterns.iter().find(|pattern| is_list(pattern)) {
        return Err(format!("events: {list:?} looks like a list of names; give each as its own entry"));
    }
    if is_pusher_format && let Some(name) = patterns.iter().find(|name| !event::is_built_in(name)) {
        let known = [&event::CHANNEL_EVENTS[..], &event::USER_EVENTS].concat().join(", ");
        return Err(format!("events: {name:?} needs format \"envelope\"; format \"pusher\" carries only {known}"));
    }
    Ok(if patterns.is_empty() { event::CHANNEL_EVENTS.map(String::from).into() } else { patterns })
}

/// A published event's name may hold a comma or a space, but hardly in these ways.
fn is_list(pattern: &str) -> bool {
    let has_built_in_part = !event::is_built_in(pattern) && pattern.split([',', ' ']).any(event::is_built_in);
    has_built_in_part || pattern.contains(", ") || pattern.ends_with(',')
}

/// Checks a choice of channels. Choosing none means all.
pub fn channels(patterns: Vec<String>) -> Result<Vec<String>, String> {
    check("channels", &patterns, |character| character.is_ascii_alphanumeric() || "_-=@,.;#".contains(character))?;
    Ok(patterns)
}

fn check(field: &str, patterns: &[String], allowed: fn(char) -> bool) -> Result<(), String> {
    if patterns.len() > MAX_PATTERNS {
        return Err(format!("{field} has {} entries; the limit is {MAX_PATTERNS}", patterns.len()));
    }
    for pattern in patterns {
        let name = pattern.strip_suffix('*').unwrap_or(pattern);
        if pattern.is_empty() || name.chars().count() > MAX_PATTERN_CHARS {
            return Err(format!("each entry of {field} must have 1 to {MAX_PATTERN_CHARS} characters"));
        }
        if name.contains('*') {
            return Err(format!("{field}: {pattern:?} may have * only at its end"));
        }
        if let Some(character) = name.chars().find(|&character| !allowed(character)) {
            return Err(format!("{field}: {pattern:?} may not contain {character:?}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_makes_a_prefix() {
        let patterns = ["orders".to_owned(), "private-*".to_owned()];
        for (name, expected) in [("orders", true), ("orders-1", false), ("private-a", true), ("a-private-a", false)] {
            assert_eq!(matches(&patterns, name), expected, "{name}");
        }
    }
}
