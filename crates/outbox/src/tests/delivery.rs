//! Retries, disabling and isolation, under a paused clock.

use std::collections::HashSet;

use serde_json::json;

use super::{
    START, endpoint,
    rig::{Rig, SILENCE, pass},
};
use crate::{
    Config, Kind, Published,
    queue::Outcome,
    webhook::endpoint::{Endpoint, Format, Reason},
};

const HOUR: f64 = 3600.0;
/// Long enough for the journal to be emptied.
const MOMENT: f64 = 0.05;

fn no_retries() -> Config {
    Config { retry_seconds: Vec::new(), ..Config::default() }
}

async fn disabled_for(rig: &Rig, id: &str) -> Option<Reason> {
    rig.endpoint(id).await.disabled.map(|disabled| disabled.reason)
}

/// Publishes `count` events, `hours` apart, and lets the last one be sent.
async fn publish_every(rig: &Rig, hours: f64, count: usize) {
    for n in 0..count {
        pass(if n == 0 { 0.0 } else { hours * HOUR }).await;
        rig.publish("orders", "order").await;
    }
    pass(MOMENT).await;
}

#[tokio::test(start_paused = true)]
async fn the_whole_schedule_is_followed_across_a_crash_and_then_given_up() {
    let mut rig = Rig::new(Config::default()).await;
    rig.add("down", Format::Pusher, 500).await;
    rig.observe("a", Kind::CacheMiss);
    pass(HOUR).await;
    assert_eq!(rig.requests("down").len(), 4);
    rig.crash().await;
    pass(24.0 * HOUR).await;

    let requests = rig.requests("down");
    assert_eq!(requests.len(), 6);
    for (pair, planned) in requests.windows(2).zip([60.0, 300.0, 1800.0, 7200.0, 21600.0]) {
        let waited = pair[1].time.since(pair[0].time).as_secs_f64();
        assert!((0.899..=1.101).contains(&(waited / planned)), "{waited} s for {planned} s");
        assert_eq!(pair[1].body["time_ms"], pair[1].time.0);
        assert_eq!(pair[1].body["events"], pair[0].body["events"]);
        assert_eq!(pair[1].headers["webhook-id"], pair[0].headers["webhook-id"]);
        assert_ne!(pair[1].headers["x-pusher-signature"], pair[0].headers["x-pusher-signature"]);
    }
    let log = rig.store().log("down", None, 99).await.unwrap();
    let log: Vec<_> = log.into_iter().map(|(_, attempt)| attempt).collect();
    assert_eq!((log[0].attempt, log[0].outcome, log[0].next_attempt_at), (6, Outcome::Failed, None));
    assert_eq!(log[1].next_attempt_at, Some(requests[5].time));
    assert_eq!(rig.store().status("down").await.unwrap().backlog, 0);
}

#[tokio::test(start_paused = true)]
async fn retries_of_one_burst_spread_out_and_stop_at_the_first_success() {
    let rig = Rig::new(Config::default()).await;
    rig.add("flaky", Format::Envelope, 503).await;
    publish_every(&rig, 0.0, 20).await;
    rig.answer("flaky", 204);
    pass(24.0 * HOUR).await;
    let requests = rig.requests("flaky");
    assert_eq!(requests.len(), 40);
    assert!(requests[20..].iter().map(|request| request.time.0).collect::<HashSet<_>>().len() > 10);
}

#[tokio::test(start_paused = true)]
async fn only_2xx_is_success() {
    let rig = Rig::new(no_retries()).await;
    let statuses = [200, 202, 299, 301, 304, 404, 429, 500, SILENCE];
    for status in statuses {
        rig.add(&status.to_string(), Format::Envelope, status).await;
    }
    rig.publish("orders", "order").await;
    pass(16.0).await;
    for status in statuses {
        let failed = rig.store().status(&status.to_string()).await.unwrap().failed;
        assert_eq!(failed == 0, status / 100 == 2, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_failures_over_72_hours_disable_and_tell_the_others() {
    let mut rig = Rig::new(no_retries()).await;
    rig.add("dead", Format::Envelope, 500).await;
    rig.add_endpoint(Endpoint { channels: vec!["other".into()], ..endpoint("watcher", Format::Envelope) }, 200).await;
    publish_every(&rig, 71.0 / 29.0, 30).await;
    assert_eq!(disabled_for(&rig, "dead").await, None);

    rig.crash().await;
    pass(HOUR + 1.0).await;
    publish_every(&rig, 0.0, 1).await;
    assert_eq!(disabled_for(&rig, "dead").await, Some(Reason::Failing));
    assert_eq!(rig.metrics().disabled.get(), 1);
    assert_eq!(rig.events("watcher"), ["endpoint.disabled"]);
    assert_eq!(rig.requests("watcher")[0].body["data"], json!({ "endpoint_id": "dead", "reason": "failing" }));
    publish_every(&rig, 1.0, 3).await;
    assert_eq!(rig.requests("dead").len(), 31);

    rig.edit("dead", |endpoint| endpoint.enable(rig.now())).await;
    publish_every(&rig, 1.0, 25).await;
    assert_eq!((rig.requests("dead").len(), disabled_for(&rig, "dead").await), (57, None));
}

#[tokio::test(start_paused = true)]
async fn the_twentieth_failure_in_a_row_decides() {
    let rig = Rig::new(no_retries()).await;
    rig.add("weak", Format::Envelope, 500).await;
    publish_every(&rig, 10.0, 19).await;
    rig.answer("weak", 200);
    publish_every(&rig, 0.0, 1).await;
    pass(2.0).await;
    rig.answer("weak", 500);
    publish_every(&rig, 10.0, 19).await;
    assert_eq!(disabled_for(&rig, "weak").await, None);
    publish_every(&rig, 0.0, 1).await;
    assert_eq!(disabled_for(&rig, "weak").await, Some(Reason::Failing));
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_after_a_quiet_week_disables_nothing() {
    let rig = Rig::new(no_retries()).await;
    rig.add("quiet", Format::Envelope, 200).await;
    publish_every(&rig, 0.0, 1).await;
    pass(168.0 * HOUR).await;
    rig.answer("quiet", 500);
    publish_every(&rig, 0.01, 30).await;
    assert_eq!(disabled_for(&rig, "quiet").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_410_disables_at_once_and_the_backlog_waits_to_be_enabled() {
    let rig = Rig::new(Config::default()).await;
    rig.add("gone", Format::Envelope, 410).await;
    rig.add("watcher", Format::Pusher, 200).await;
    rig.observe("a", Kind::CacheMiss);
    rig.observe("b", Kind::CacheMiss);
    pass(24.0 * HOUR).await;
    assert_eq!((rig.requests("gone").len(), disabled_for(&rig, "gone").await), (2, Some(Reason::Gone)));
    assert_eq!(rig.events("watcher"), ["cache_miss a", "cache_miss b", "endpoint.disabled"]);

    rig.answer("gone", 200);
    rig.edit("gone", |endpoint| endpoint.enable(rig.now())).await;
    pass(MOMENT).await;
    assert_eq!((rig.requests("gone").len(), rig.store().status("gone").await.unwrap().backlog), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_endpoint_with_a_full_backlog_delays_no_other_and_no_publish() {
    let rig = Rig::new(Config { max_backlog: 50, ..Config::default() }).await;
    rig.add("silent", Format::Envelope, SILENCE).await;
    rig.add("well", Format::Envelope, 200).await;
    for n in 0..60 {
        let asked = rig.now();
        rig.publish("orders", "order").await;
        pass(MOMENT).await;
        assert_eq!(rig.requests("well")[n].time, asked);
    }
    assert_eq!((rig.requests("silent").len(), rig.metrics().webhooks.dropped.get()), (16, 10));
}

#[tokio::test(start_paused = true)]
async fn a_request_cut_off_by_a_crash_is_sent_again_under_its_id() {
    let mut rig = Rig::new(Config::default()).await;
    rig.add("slow", Format::Envelope, SILENCE).await;
    publish_every(&rig, 0.0, 1).await;
    rig.answer("slow", 200);
    rig.crash().await;
    pass(MOMENT).await;
    let [first, second] = rig.requests("slow").try_into().unwrap();
    assert_eq!((&first.headers["webhook-id"], first.body), (&second.headers["webhook-id"], second.body));
}

#[tokio::test(start_paused = true)]
async fn stopping_stores_what_was_observed_and_waits_little_for_a_receiver() {
    let rig = Rig::new(Config::default()).await;
    rig.add("silent", Format::Envelope, SILENCE).await;
    publish_every(&rig, 0.0, 1).await;
    (0..1000).for_each(|count| rig.observe("a", Kind::SubscriptionCount(count)));
    rig.app.close().await;
    assert!(rig.now().since(START).as_millis() < 1100);
    assert_eq!(rig.store().status("silent").await.unwrap().backlog, 1001);
}

#[tokio::test(start_paused = true)]
async fn an_outbox_that_cannot_be_written_refuses_publishes_and_loses_nothing() {
    let rig = Rig::new(no_retries()).await;
    rig.add("slow", Format::Envelope, SILENCE).await;
    publish_every(&rig, 0.0, 1).await;

    rig.tamper("PRAGMA query_only = ON").await;
    let unwanted = rig.event("orders", "cache_miss");
    let refusal = rig.app.record(vec![unwanted, rig.event("orders", "refused")]).await.unwrap_err();
    assert_eq!(refusal.events, [1]);
    assert!(refusal.to_string().contains("readonly"));
    rig.observe("a", Kind::CacheMiss);
    pass(60.0).await;
    assert_eq!(rig.events("slow"), ["order orders"]);

    assert!(rig.queues().fault().is_some());
    rig.tamper("PRAGMA query_only = OFF").await;
    rig.answer("slow", 200);
    pass(60.0).await;
    assert_eq!(rig.events("slow"), ["order orders", "cache_miss a", "tabwire.dropped"]);
    assert_eq!(rig.store().log("slow", None, 9).await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_endpoint_gets_no_retry() {
    let rig = Rig::new(Config::default()).await;
    rig.add("old", Format::Envelope, 500).await;
    publish_every(&rig, 0.0, 1).await;
    rig.app.endpoints.directory.delete("old").await.unwrap();
    pass(HOUR).await;
    assert_eq!((rig.requests("old").len(), rig.queues().couriers.lock().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn retry_after_lengthens_the_wait_and_pauses_the_queue() {
    let rig = Rig::new(Config { retry_seconds: vec![0.1, 100.0], ..Config::default() }).await;
    rig.add("busy", Format::Envelope, 429).await;
    rig.ask_to_wait("busy", 6);
    publish_every(&rig, 0.0, 1).await;
    rig.publish("orders", "later").await;
    pass(5.9).await;
    assert_eq!(rig.events("busy"), ["order orders"]);
    pass(80.0).await;
    let first: Vec<_> = rig.requests("busy").into_iter().filter(|sent| sent.body["type"] == "order").collect();
    assert_eq!(first.iter().map(|sent| sent.time.since(START).as_secs()).collect::<Vec<_>>(), [0, 6]);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_keeps_failing_is_tried_slowly_until_it_recovers() {
    let rig = Rig::new(Config::default()).await;
    rig.add("dead", Format::Envelope, 500).await;
    rig.app.record(vec![rig.event("orders", "order"); 1000]).await.unwrap();
    pass(5.5).await;
    assert!((100..=220).contains(&rig.requests("dead").len()), "{}", rig.requests("dead").len());
    rig.answer("dead", 200);
    pass(2.0).await;
    assert_eq!(rig.requests("dead").len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn what_is_journaled_survives_a_crash_and_goes_to_the_endpoints_of_its_time() {
    let mut rig = Rig::new(Config::default()).await;
    rig.add("old", Format::Envelope, 200).await;
    for name in ["first", "second"] {
        rig.publish("orders", name).await;
        pass(0.001).await;
    }
    assert!(rig.store().journaled() > 0);
    rig.add("new", Format::Envelope, 200).await;
    rig.publish("orders", "third").await;
    assert!(rig.store().journaled() > 0);
    rig.crash().await;
    pass(MOMENT).await;
    assert_eq!(rig.events("new"), ["third orders"]);
    assert_eq!(HashSet::<String>::from_iter(rig.events("old")).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_publish_reaches_no_endpoint_that_would_not_have_taken_the_first() {
    let rig = Rig::new(Config::default()).await;
    rig.add("old", Format::Envelope, 200).await;
    let event = Published { once: true, ..rig.event("orders", "order") };
    pass(1.0).await;
    rig.add_endpoint(Endpoint { created_at: rig.now(), ..endpoint("new", Format::Envelope) }, 200).await;
    for _ in 0..2 {
        rig.app.record_repeats(vec![event.clone()]).await.unwrap();
        pass(1.0).await;
    }
    assert_eq!((rig.requests("old").len(), rig.requests("new").len()), (1, 0));
}
