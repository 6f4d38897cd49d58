//! Web Push's retries, expiry and queues, under a paused clock. The push services are scripted: nothing is sent.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    START, account,
    rig::{Rig, SILENCE, pass},
};
use crate::{
    Account, Config,
    push::{self, Audience, Content, Push, Registration, Subscription},
    queue::{Attempt, Outcome, PUSH_LOG},
};

const PUBLIC_KEY: &str = "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4";
const DAY: f64 = 86_400.0;

async fn rig() -> Rig {
    let push = push::Config { subject: "mailto:push@example.com".into(), ..push::Config::default() };
    Rig::of(Account { push: Some(push), ..account() }, Config::default()).await
}

fn push(rig: &Rig) -> Arc<Push> {
    rig.app.push().unwrap()
}

async fn register(rig: &Rig, host: &str, name: &str, interest: &str, status: u16) -> String {
    rig.answer(name, status);
    let keys = json!({ "p256dh": PUBLIC_KEY, "auth": "BTBZMqHH6r4Tts7J_aSIgg" });
    let token = STANDARD.encode(json!({ "endpoint": format!("https://{host}/{name}"), "keys": keys }).to_string());
    let subscription = Subscription::from_token(&token).unwrap();
    let registration =
        Registration { subscription, user: None, interests: Some([interest.into()].into()), replaces: None };
    push(rig).devices.register(registration).await.unwrap()
}

async fn publish(rig: &Rig, interest: &str, time_to_live: Value) {
    let web = json!({ "notification": { "title": "Hello" }, "time_to_live": time_to_live });
    let content = Content::new(serde_json::from_str(&web.to_string()).unwrap(), rig.now()).unwrap();
    push(rig).publish(&content, &[Audience::Interest(interest.into())]).await.unwrap();
}

async fn last_attempt(rig: &Rig) -> Attempt {
    rig.store().log(PUSH_LOG, None, 1).await.unwrap().remove(0).1
}

#[tokio::test(start_paused = true)]
async fn retries_carry_what_is_left_of_the_ttl_and_end_with_it() {
    let rig = rig().await;
    register(&rig, "push.invalid", "down", "news", 503).await;
    publish(&rig, "news", 100.into()).await;
    pass(DAY).await;
    let requests = rig.requests("down");
    assert_eq!(requests.len(), 6);
    for request in requests {
        assert_eq!(request.headers["ttl"], (100 - request.time.since(START).as_secs()).to_string());
    }
    assert_eq!(last_attempt(&rig).await.outcome, Outcome::Failed);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_expires_in_the_queue_is_not_sent() {
    let mut rig = rig().await;
    register(&rig, "push.invalid", "slow", "news", SILENCE).await;
    publish(&rig, "news", 5.into()).await;
    pass(6.0).await;
    rig.crash().await;
    pass(1.0).await;
    assert_eq!(rig.requests("slow").len(), 1);
    assert_eq!(last_attempt(&rig).await.error.unwrap(), "not sent: its time to live has run out");
}

#[tokio::test(start_paused = true)]
async fn the_answer_decides_between_a_retry_giving_up_and_removing_the_device() {
    let rig = rig().await;
    let cases = [(201, 1, true), (400, 1, true), (403, 1, true), (404, 1, false), (410, 1, false), (429, 35, true)];
    let mut devices = Vec::new();
    for (status, ..) in cases {
        devices.push(register(&rig, "push.invalid", &status.to_string(), "news", status).await);
    }
    rig.ask_to_wait("429", 90);
    publish(&rig, "news", Value::Null).await;
    pass(2.0 * DAY).await;
    for ((status, attempts, is_kept), id) in cases.into_iter().zip(devices) {
        assert_eq!(rig.requests(&status.to_string()).len(), attempts, "{status}");
        assert_eq!(push(&rig).devices.interests(&id).await.is_ok(), is_kept, "{status}");
    }
    assert_eq!(rig.requests("429")[1].time.since(START).as_secs(), 90);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_is_sent_once() {
    let rig = rig().await;
    register(&rig, "push.invalid", "down", "news", 503).await;
    publish(&rig, "news", 0.into()).await;
    pass(DAY).await;
    let [only] = rig.requests("down").try_into().unwrap();
    assert_eq!(only.headers["ttl"], "0");
}

#[tokio::test(start_paused = true)]
async fn silent_endpoints_delay_no_real_service_and_a_broadcast_lets_later_messages_in() {
    let rig = rig().await;
    for n in 0..900 {
        register(&rig, "push.invalid", &format!("silent-{n}"), "news", SILENCE).await;
    }
    register(&rig, "fcm.googleapis.com", "chrome", "news", 201).await;
    register(&rig, "push.invalid", "urgent", "alerts", 201).await;
    publish(&rig, "news", Value::Null).await;
    pass(1.0).await;
    assert_eq!(rig.requests("chrome").len(), 1);

    publish(&rig, "alerts", Value::Null).await;
    // Each 64 silent devices take 15 s, so a page of 200 takes 45 s, and the broadcast 210 s.
    pass(60.0).await;
    assert_eq!(rig.requests("urgent").len(), 1);
}

#[test]
fn a_subject_that_apple_would_refuse_is_refused() {
    let verdict = |subject: &str| push::Config { subject: subject.into(), ..push::Config::default() }.validate();
    for subject in ["mailto:ops@example.com", "https://example.com/contact"] {
        assert_eq!(verdict(subject), Ok(()));
    }
    for subject in ["mailto:me@localhost", "https://localhost:8080", "mailto:me@host.LOCAL", "mailto:me@a.invalid"] {
        assert!(verdict(subject).unwrap_err().contains("Apple"), "{subject}");
    }
    for subject in ["ops@example.com", "mailto: ops@example.com", "http://example.com", "mailto:ops"] {
        assert!(verdict(subject).unwrap_err().contains("a mailto: address"), "{subject}");
    }
}
