//! Whatever the bridge reads from a signed query is covered by the signature, however the query was escaped.
#![no_main]

// The file stands alone, which spares building the bridge.
#[path = "../../bridge-server/src/auth/query.rs"]
mod query;

use libfuzzer_sys::fuzz_target;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use query::SignedQuery;

fuzz_target!(|text: &str| {
    let query = SignedQuery::parse(text);

    let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let escaped: String = query.pairs().map(|(key, value)| format!("{}={}&", escape(key), escape(value))).collect();
    assert!(SignedQuery::parse(&escaped).pairs().eq(query.pairs()));

    for lower_case in [false, true] {
        let signed = query.canonical(lower_case);
        assert_eq!(SignedQuery::parse(&format!("{text}&auth_signature=0")).canonical(lower_case), signed);

        let signed = format!("&{signed}&");
        for (key, value) in query.pairs().filter(|(key, _)| !key.eq_ignore_ascii_case("auth_signature")) {
            let key = if lower_case { key.to_ascii_lowercase() } else { key.into() };
            assert!(signed.contains(&format!("&{key}={value}&")));
            assert!(query.get(&key).is_some_and(|first| signed.contains(&format!("={first}&"))));
        }
    }
});
