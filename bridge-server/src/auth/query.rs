//! The query of a request to Pusher's HTTP API, read as each SDK may have signed it.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Percent-decoded pairs. Only `&` separates them, since `;` is legal in a channel name, and `+` is left alone.
pub struct SignedQuery<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> SignedQuery<'a> {
    pub fn parse(query: &'a str) -> Self {
        let pairs =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self(pairs.map(|(key, value)| (decode(key), decode(value))).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The signed form: sorted, unescaped and without the signature. Pusher's documentation lower-cases the keys;
    /// most of its SDKs do not.
    pub fn canonical(&self, lower_case: bool) -> String {
        let mut pairs: Vec<(Cow<str>, &str)> = (self.pairs())
            .filter(|(key, _)| !key.eq_ignore_ascii_case("auth_signature"))
            .map(|(key, value)| (if lower_case { lower(key) } else { key.into() }, value))
            .collect();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        let mut text = String::with_capacity(pairs.iter().map(|(key, value)| key.len() + value.len() + 2).sum());
        for (key, value) in pairs {
            text.extend([&key, "=", value, "&"]);
        }
        text.pop();
        text
    }
}

/// Every publish comes this way, and hardly any has an escape or a capital, so these two copy only when they must.
fn decode(text: &str) -> Cow<'_, str> {
    if text.contains('%') { percent_decode_str(text).decode_utf8_lossy() } else { text.into() }
}

fn lower(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) { text.to_ascii_lowercase().into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signed_form_is_sorted_and_unescaped() {
        let query = SignedQuery::parse("auth_signature=x&info=a%2Cb&Z=a;b=c+d&&flag");
        assert_eq!(query.canonical(true), "flag=&info=a,b&z=a;b=c+d");
        assert_eq!(query.canonical(false), "Z=a;b=c+d&flag=&info=a,b");
    }
}
