//! When an endpoint is told what it has missed, under a paused clock.

use serde_json::{Value, json};

use super::rig::{Rig, SILENCE, pass};
use crate::{
    Config, Kind,
    webhook::endpoint::{Format, Reason},
};

const DAY: f64 = 86_400.0;

/// The data of each notice that the endpoint was sent.
fn notices(rig: &Rig, id: &str) -> Vec<Value> {
    let requests = rig.requests(id).into_iter().filter(|request| request.body["type"] == "tabwire.dropped");
    requests.map(|request| request.body["data"].clone()).collect()
}

async fn publish_each_second(rig: &Rig, count: usize) {
    for _ in 0..count {
        rig.publish("orders", "order").await;
        pass(1.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_backlog_is_told_once_when_the_endpoint_answers_again_even_after_a_crash() {
    let mut rig = Rig::new(Config { max_backlog: 2, ..Config::default() }).await;
    rig.add("down", Format::Envelope, SILENCE).await;
    publish_each_second(&rig, 3).await;
    pass(7.0).await;
    publish_each_second(&rig, 100).await;
    rig.crash().await;
    assert_eq!(notices(&rig, "down"), [Value::Null; 0]);

    rig.answer("down", 200);
    pass(DAY).await;
    let expected = json!({
        "endpoint_id": "down",
        "count": 101,
        "from": "2026-01-01T00:00:02.000000Z",
        "to": "2026-01-01T00:01:49.000999Z",
        "reasons": { "backlog_full": 101 },
    });
    assert_eq!(notices(&rig, "down"), [expected]);
}

#[tokio::test(start_paused = true)]
async fn a_disabled_endpoint_is_told_of_the_events_that_it_wanted_when_it_is_enabled() {
    let rig = Rig::new(Config::default()).await;
    rig.add("paused", Format::Pusher, 200).await;
    rig.edit("paused", |endpoint| endpoint.events = vec!["cache_miss".into()]).await;
    rig.edit("paused", |endpoint| endpoint.disable(Reason::Manual, rig.now())).await;
    rig.observe("a", Kind::CacheMiss);
    rig.observe("b", Kind::CacheMiss);
    rig.observe("a", Kind::ChannelOccupied);
    pass(DAY).await;
    assert_eq!(rig.events("paused"), [""; 0]);

    rig.edit("paused", |endpoint| endpoint.enable(rig.now())).await;
    pass(DAY).await;
    let [request] = rig.requests("paused").try_into().unwrap();
    let [notice] = request.body["events"].as_array().unwrap().clone().try_into().unwrap();
    assert_eq!((&notice["name"], &notice["channel"]), (&json!("tabwire.dropped"), &json!("")));
    assert_eq!(notice["reasons"], json!({ "disabled": 2 }));
}

#[tokio::test(start_paused = true)]
async fn a_notice_that_runs_out_of_retries_waits_for_the_next_return() {
    let rig = Rig::new(Config { retry_seconds: Vec::new(), ..Config::default() }).await;
    rig.add("flaky", Format::Envelope, 500).await;
    publish_each_second(&rig, 3).await;
    rig.edit("flaky", |endpoint| endpoint.disable(Reason::Manual, rig.now())).await;
    rig.edit("flaky", |endpoint| endpoint.enable(rig.now())).await;
    pass(DAY).await;
    assert_eq!(notices(&rig, "flaky").len(), 1);

    publish_each_second(&rig, 1).await;
    rig.answer("flaky", 200);
    publish_each_second(&rig, 5).await;
    let [_, accepted] = notices(&rig, "flaky").try_into().unwrap();
    assert_eq!(accepted["reasons"], json!({ "out_of_retries": 4 }));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_cannot_keep_up_is_told_each_minute_and_the_counts_add_up() {
    let rig = Rig::new(Config { max_backlog: 2, ..Config::default() }).await;
    rig.add("slow", Format::Envelope, 200).await;
    for _ in 0..300 {
        rig.app.record(vec![rig.event("orders", "order"); 3]).await.unwrap();
        pass(0.5).await;
    }
    pass(5.0).await;
    let counts: Vec<_> = notices(&rig, "slow").iter().map(|notice| notice["count"].as_u64().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (3, 300));
}

#[tokio::test(start_paused = true)]
async fn events_that_overflow_the_memory_are_told() {
    let rig = Rig::new(Config { max_backlog: 1, ..Config::default() }).await;
    rig.add("all", Format::Envelope, 200).await;
    pass(1.0).await;
    let data = "x".repeat(1 << 20);
    for _ in 0..70 {
        rig.observe(
            "a",
            Kind::ClientEvent { event: "e".into(), data: data.clone(), socket_id: "1.1".into(), user_id: None },
        );
    }
    pass(60.0).await;
    assert_eq!(notices(&rig, "all")[0]["reasons"], json!({ "backlog_full": 63, "overload": 6 }));
}
