//! What only a shared outbox has to do.

use std::time::Duration;

use futures::StreamExt;
use tabwire_common::clock::Time;

use super::{
    START, added, at, endpoint,
    engines::{Engine, ID},
    event, order, removed,
};
use crate::{
    Config, Kind,
    queue::{Loss, Missed, News, Store},
    webhook::{
        endpoint::{Endpoint, Format},
        routing,
    },
};

const LEASE_KEY: &str = "tabwire:{1}:webhooks:lease";

async fn reconnected(node: &dyn Store) {
    while node.status(ID).await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn an_event_that_every_node_reports_is_taken_once() {
    let engine = Engine::redis();
    let [one, two] = [engine.queue(Format::Pusher).await, engine.queue(Format::Pusher).await];
    let base = START.sequence();
    let on = |offset, kind| event(base + offset, "presence-a", kind);
    let events = [
        on(1, Kind::ChannelOccupied),
        on(1, added("7")),
        on(1, Kind::SubscriptionCount(1)),
        on(2, added("8")),
        on(2, Kind::SubscriptionCount(2)),
        on(3, removed("8")),
        on(4, added("8")),
    ];
    one.put(START, events[..2].to_vec()).await;
    two.put(START, events.clone()).await;
    one.put(START, events[2..].to_vec()).await;
    assert_eq!(one.sequences(at(9000)).await, [[1, 1, 1, 2, 2].map(|offset| base + offset)]);
    assert_eq!(two.backlog().await, 5);
}

#[tokio::test]
async fn a_node_that_missed_a_departure_still_cancels_it() {
    let engine = Engine::redis();
    let [old, new] = [engine.queue(Format::Envelope).await, engine.queue(Format::Envelope).await];
    old.put(START, [event(1, "a", Kind::ChannelVacated)]).await;
    new.put(at(1000), [event(2, "a", Kind::ChannelOccupied)]).await;
    old.put(at(1000), [event(2, "a", Kind::ChannelOccupied)]).await;
    assert_eq!(old.ready(at(9000)).await, []);
}

#[tokio::test]
async fn cache_misses_on_different_nodes_are_reported_once_in_three_seconds() {
    let engine = Engine::redis();
    let [one, two] = [engine.queue(Format::Envelope).await, engine.queue(Format::Envelope).await];
    let miss = |sequence| [event(sequence, "cache-a", Kind::CacheMiss)];
    one.put(START, miss(0)).await;
    two.put(START, miss(2_999_999)).await;
    two.put(START, miss(3_000_000)).await;
    assert_eq!(one.sequences(START).await, [[0], [3_000_000]]);
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_can_be_repeated() {
    let engine = Engine::redis();
    let queue = engine.queue(Format::Envelope).await;
    let entry = routing::observed(&order(1, ""), [&queue.endpoint]).unwrap();
    for _ in 0..2 {
        assert!(queue.save_endpoint(&queue.endpoint).await.unwrap());
        queue.enqueue(vec![entry.clone()], START).await.unwrap();
    }
    assert_eq!(queue.backlog().await, 1);
}

#[tokio::test]
async fn one_node_holds_the_lease_until_it_lets_go_or_the_lease_expires() {
    let engine = Engine::redis();
    let [one, two] = [engine.queue(Format::Pusher).await, engine.queue(Format::Pusher).await];
    assert!(one.hold_lease().await.unwrap());
    two.release_lease().await.unwrap();
    assert!(!two.hold_lease().await.unwrap());
    assert!(one.hold_lease().await.unwrap());

    one.release_lease().await.unwrap();
    assert!(two.hold_lease().await.unwrap());
    assert!((1..=5000).contains(&engine.command::<i64>(&["PTTL", LEASE_KEY])));
    engine.command::<()>(&["PEXPIRE", LEASE_KEY, "0"]);
    assert!(one.hold_lease().await.unwrap());
    assert!(!two.hold_lease().await.unwrap());
}

#[tokio::test]
async fn the_outbox_opens_without_redis_and_works_as_soon_as_redis_is_back() {
    let mut engine = Engine::redis();
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, [order(1, "")]).await;
    engine.command::<()>(&["SAVE"]);
    engine.kill_redis();

    let late = engine.open("1", &Config::default());
    assert!(late.endpoints().await.is_err());
    engine.start_redis();
    for node in [&*late, &*queue] {
        reconnected(node).await;
        assert_eq!(node.status(ID).await.unwrap().backlog, 1);
    }
}

#[tokio::test]
async fn other_nodes_hear_of_new_work() {
    let engine = Engine::redis();
    let [one, two] = [engine.queue(Format::Envelope).await, engine.queue(Format::Envelope).await];
    let mut news = two.news();
    assert!(matches!(news.next().await, Some(News::Missed)));
    one.put(START, [event(1, "a", Kind::CacheMiss)]).await;
    assert!(matches!(news.next().await, Some(News::Changed(queues)) if queues == [ID]));
}

#[tokio::test]
async fn each_node_counts_the_events_of_its_own_that_redis_lost_and_the_loss_is_noted_once() {
    let mut engine = Engine::redis();
    let [one, two] = [engine.queue(Format::Envelope).await, engine.queue(Format::Envelope).await];
    one.put(START, [order(1, "")]).await;
    engine.command::<()>(&["SAVE"]);
    one.put(START, [order(2, ""), order(3, "")]).await;
    two.put(START, [order(4, "")]).await;
    engine.kill_redis();
    engine.start_redis();
    for node in [&one, &two] {
        reconnected(&**node).await;
        node.put(START, [order(5, "")]).await;
        for _ in 0..2 {
            node.lost(START, at(9)).await.unwrap();
        }
    }
    let missed = one.survey(vec![ID.into()]).await.unwrap().work.remove(0).missed;
    assert_eq!(missed, Some(Missed { first: START.0, last: at(9).0, counts: [(Loss::Failover, 3)].into() }));
}

#[tokio::test]
async fn a_node_repeats_the_changes_to_endpoints_that_redis_lost_and_undoes_no_later_one() {
    let mut engine = Engine::redis();
    let node = engine.open("1", &Config::default());
    let new = |id| Endpoint { created_at: Time::now(), ..endpoint(id, Format::Envelope) };
    let mut edited = new("ep_edited");
    let deleted = Endpoint { created_at: Time(0), ..new("ep_deleted") };
    node.save_endpoint(&edited).await.unwrap();
    node.save_endpoint(&deleted).await.unwrap();
    engine.command::<()>(&["SAVE"]);

    let created = new("ep_created");
    edited.revision = 2;
    node.save_endpoint(&created).await.unwrap();
    node.save_endpoint(&edited).await.unwrap();
    node.remove(&deleted.id).await.unwrap();
    node.endpoints().await.unwrap();
    engine.kill_redis();
    engine.start_redis();

    let newcomer = engine.open("1", &Config::default());
    reconnected(&*newcomer).await;
    let later = new("ep_later");
    newcomer.save_endpoint(&later).await.unwrap();
    reconnected(&*node).await;
    node.endpoints().await.unwrap();
    let mut stored = newcomer.read_endpoints().await;
    stored.sort_by_key(|endpoint| endpoint.id.clone());
    assert_eq!(stored, [created, edited, later]);
}

#[tokio::test]
async fn what_an_emptied_redis_lost_is_not_counted_again_at_a_later_failover() {
    let engine = Engine::redis();
    let nodes = [engine.queue(Format::Envelope).await, engine.queue(Format::Envelope).await];
    for node in &nodes {
        node.endpoints().await.unwrap();
        node.put(START, [order(1, "")]).await;
    }
    engine.command::<()>(&["FLUSHALL"]);
    for node in &nodes {
        node.endpoints().await.unwrap();
        node.lost(START, at(9)).await.unwrap();
    }
    let missed = nodes[0].survey(vec![ID.into()]).await.unwrap().work.remove(0).missed.unwrap();
    assert_eq!(missed.counts, [(Loss::Failover, 0)].into());
}

#[tokio::test]
async fn what_redis_remembers_of_events_is_bounded() {
    let engine = Engine::redis();
    let queue = engine.queue_with(Format::Envelope, Config { max_bytes: Some(1 << 16), ..Config::default() }).await;
    let keys = || engine.command::<usize>(&["DBSIZE"]);
    queue.put(START, (0..1000).map(|n| event(n, &n.to_string(), Kind::ChannelOccupied))).await;
    assert!(queue.bytes().await < 1 << 16 && keys() < 20, "{} bytes, {} keys", queue.bytes().await, keys());
}
