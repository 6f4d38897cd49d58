//! Bodies, headers and signatures.

use std::time::Duration;

use serde_json::{Value, json};
use tabwire_common::clock::Time;

use super::{START, account, added, at, endpoint, event, event_of, published};
use crate::{
    Kind,
    http::sender::Message,
    webhook::{
        endpoint::{Endpoint, Format},
        event::Event,
        message::compose,
        signature::{hmac_sha256, sign},
    },
};

fn message(endpoint: &Endpoint, events: Vec<Event>, now: Time) -> Message {
    compose("msg_1", &events, endpoint, &account(), now)
}

fn header<'a>(message: &'a Message, name: &str) -> &'a str {
    &message.headers.iter().find(|header| header.0 == name).unwrap().1
}

fn body(message: &Message) -> &str {
    str::from_utf8(&message.body).unwrap()
}

fn envelope(name: &str, data: &str) -> Message {
    message(&endpoint("a", Format::Envelope), vec![event_of(&published(START.sequence(), "users", name, data))], START)
}

#[test]
fn pushers_signature_matches_a_known_value() {
    let body = r#"{"time_ms":1327078148132,"events":[{"name":"channel_occupied","channel":"my-channel"}]}"#;
    let signature = hex::encode(hmac_sha256(account().secret.expose().as_bytes(), body));
    assert_eq!(signature, "c19001ae3963ccb13bf618e5b16ba9848e7e74df0993aa0689168e341c6833cf");
}

#[test]
fn a_batch_has_pushers_fields() {
    let typing = |user_id: Option<&str>| Kind::ClientEvent {
        event: "client-typing".into(),
        data: "{}".into(),
        socket_id: "1.2".into(),
        user_id: user_id.map(String::from),
    };
    let kinds = [Kind::ChannelOccupied, added("7"), Kind::SubscriptionCount(2), typing(None), typing(Some("7"))];
    let events = (1..).zip(kinds).map(|(sequence, kind)| event(sequence, "a", kind)).collect();
    let body = message(&endpoint("a", Format::Pusher), events, at(5)).body;
    let expected = json!({
        "time_ms": at(5).0,
        "events": [
            { "name": "channel_occupied", "channel": "a" },
            { "name": "member_added", "channel": "a", "user_id": "7" },
            { "name": "subscription_count", "channel": "a", "subscription_count": 2 },
            { "name": "client_event", "channel": "a", "event": "client-typing", "data": "{}", "socket_id": "1.2" },
            {
                "name": "client_event", "channel": "a", "event": "client-typing", "data": "{}", "socket_id": "1.2",
                "user_id": "7",
            },
        ],
        "sequences": [1, 2, 3, 4, 5],
    });
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), expected);
}

#[test]
fn an_envelope_embeds_objects_and_arrays_verbatim_and_quotes_all_else() {
    let head = r#"{"id":"msg_1","type":"x","created_at":"2026-01-01T00:00:00.000000Z","channel":"users","data":"#;
    for (published, sent) in [
        (r#" {"id": 12345678901234567890123} "#, r#"{"id": 12345678901234567890123}"#),
        ("[1]", "[1]"),
        ("", r#""""#),
        ("7", r#""7""#),
        ("null", r#""null""#),
        (r#"{},"type":"y""#, r#""{},\"type\":\"y\"""#),
    ] {
        assert_eq!(body(&envelope("x", published)), format!("{head}{sent}}}"));
    }
}

#[test]
fn any_type_fits_in_its_header() {
    assert_eq!(header(&envelope("App\\Events:user.banned", ""), "webhook-type"), "App\\Events:user.banned");
    assert_eq!(header(&envelope("é 5%\t", ""), "webhook-type"), "%C3%A9%205%25%09");
}

#[test]
fn each_previous_secret_signs_until_its_own_overlap_ends() {
    let mut endpoint = endpoint("a", Format::Envelope);
    let mut secrets = vec![endpoint.secret.clone()];
    for now in [START, at(5000)] {
        assert!(endpoint.rotate_secret(Duration::from_secs(10), now));
        secrets.insert(0, endpoint.secret.clone());
    }
    for (now, count) in [(at(9999), 3), (at(10_000), 2), (at(15_000), 1)] {
        let message = message(&endpoint, vec![event(1, "a", Kind::CacheMiss)], now);
        let signature = |secret| sign(secret, "msg_1", now.0 / 1000, body(&message)).unwrap();
        let expected: Vec<_> = secrets[..count].iter().map(signature).collect();
        assert_eq!(header(&message, "webhook-signature"), expected.join(" "));
    }
}

#[test]
fn a_secret_is_not_printed() {
    let endpoint = endpoint("a", Format::Envelope);
    assert!(!format!("{endpoint:?}").contains(endpoint.secret.expose()));
}
