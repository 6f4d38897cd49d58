//! Endpoints, queueing, batches and departures, on both engines.

use super::{
    START, added, at, attempt, endpoint,
    engines::{Engine, ID, on_both_engines},
    event, events_of, order, published, removed,
};
use crate::{
    Config, Kind, Published,
    queue::{Outcome, Status},
    webhook::{
        endpoint::{Endpoint, Format},
        event::Event,
        routing,
    },
};

on_both_engines![
    an_edit_must_follow_the_stored_revision,
    endpoints_are_limited_and_private_to_their_app,
    removing_an_endpoint_removes_all_it_had,
    a_delivery_stays_due_until_it_is_settled,
    busy_deliveries_are_passed_over,
    a_retry_keeps_its_id_and_falls_due_later,
    text_comes_back_unchanged,
    a_batch_gathers_for_a_second_and_is_then_fixed,
    a_full_batch_is_due_at_once,
    a_batch_is_bounded_in_bytes,
    a_departure_waits_three_seconds,
    a_return_cancels_only_its_own_departure,
    a_late_return_follows_its_departure,
    an_unwanted_departure_still_silences_the_return,
    a_full_backlog_refuses_and_counts,
    a_flood_from_anyone_leaves_room_for_those_who_are_trusted,
    a_publish_that_is_repeated_is_taken_once,
];

fn orders(sequences: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Event> {
    sequences.into_iter().map(|sequence| order(sequence, "{}"))
}

fn counts(sequences: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Event> {
    sequences.into_iter().map(|sequence| event(sequence, "orders", Kind::SubscriptionCount(1)))
}

async fn an_edit_must_follow_the_stored_revision(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let edit = |revision, text: &str| Endpoint { revision, description: text.into(), ..queue.endpoint.clone() };
    assert!(queue.save_endpoint(&edit(2, "first")).await.unwrap());
    for stale in [1, 2, 4] {
        assert!(!queue.save_endpoint(&edit(stale, "second")).await.unwrap());
    }
    assert_eq!(queue.read_endpoints().await, [edit(2, "first")]);
    queue.remove(ID).await.unwrap();
    assert!(!queue.save_endpoint(&edit(3, "after deletion")).await.unwrap());
}

async fn endpoints_are_limited_and_private_to_their_app(engine: &Engine) {
    let config = Config { max_endpoints: 1, ..Config::default() };
    let queue = engine.queue_with(Format::Envelope, config.clone()).await;
    queue.put(START, orders([1])).await;
    assert!(!queue.save_endpoint(&endpoint("ep_b", Format::Pusher)).await.unwrap());

    let other = engine.open("2", &config);
    assert_eq!(other.read_endpoints().await, []);
    assert_eq!(other.due(ID, START, 1, &[]).await.unwrap().deliveries, []);
    assert!(!other.remove(ID).await.unwrap());
    assert!(other.save_endpoint(&endpoint("ep_b", Format::Pusher)).await.unwrap());
}

async fn removing_an_endpoint_removes_all_it_had(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, orders(1..=2).chain([event(3, "a", Kind::ChannelVacated)])).await;
    let failure = attempt(&queue.ready(START).await[0], Outcome::Failed, START);
    queue.settle(ID, vec![failure.clone()], None).await.unwrap();

    assert!(queue.remove(ID).await.unwrap());
    queue.put(START, orders([4])).await;
    queue.settle(ID, vec![failure], None).await.unwrap();

    assert!(queue.save_endpoint(&queue.endpoint).await.unwrap());
    assert_eq!(queue.status(ID).await.unwrap(), Status::default());
    assert_eq!(queue.ready(at(9000)).await, []);
    assert_eq!(queue.log(ID, None, 10).await.unwrap(), []);
}

async fn a_delivery_stays_due_until_it_is_settled(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, orders(1..=3)).await;
    let sent = queue.ready(START).await;
    drop(queue);

    let queue = engine.queue(Format::Envelope).await;
    assert_eq!(queue.ready(START).await, sent);
    let success = attempt(&sent[1], Outcome::Delivered, START);
    queue.settle(ID, vec![success.clone(), success], None).await.unwrap();
    assert_eq!(queue.sequences(START).await, [[1], [3]]);
    assert_eq!(queue.backlog().await, 2);
}

async fn busy_deliveries_are_passed_over(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, orders(1..=5)).await;
    let all = queue.ready(START).await;
    let due = queue.due(ID, START, 2, &[all[0].id.clone(), all[4].id.clone()]).await.unwrap();
    assert_eq!((due.deliveries.as_slice(), due.next), (&all[1..3], None));
}

async fn a_retry_keeps_its_id_and_falls_due_later(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, orders([1])).await;
    let first = queue.ready(START).await.remove(0);
    queue.settle(ID, vec![attempt(&first, Outcome::Retrying, START)], None).await.unwrap();

    let early = queue.due(ID, at(59_999), 1, &[]).await.unwrap();
    assert_eq!((early.deliveries.len(), early.next), (0, Some(at(60_000))));
    let retry = queue.ready(at(60_000)).await.remove(0);
    assert_eq!((retry.id, retry.attempts, retry.events), (first.id, 1, first.events));
    assert_eq!(queue.backlog().await, 1);
}

async fn text_comes_back_unchanged(engine: &Engine) {
    let text = "a\nb\0 \"é\" \\ / 😀\u{2028}";
    let queue = engine.queue(Format::Pusher).await;
    let events = [event(START.sequence() + 1, "a", added(text)), event(START.sequence() + 2, "b", removed(text))];
    queue.put(START, events.clone()).await;
    queue.ready(at(3000)).await;
    let stored: Vec<_> = queue.ready(at(4000)).await.iter().flat_map(events_of).collect();
    assert_eq!(stored, events);
}

async fn a_batch_gathers_for_a_second_and_is_then_fixed(engine: &Engine) {
    let queue = engine.queue(Format::Pusher).await;
    queue.put(START, counts([1])).await;
    queue.put(at(900), counts([2])).await;
    let early = queue.due(ID, at(999), 1, &[]).await.unwrap();
    assert_eq!((early.deliveries.len(), early.next), (0, Some(at(1000))));
    assert_eq!(queue.sequences(at(1000)).await, [[1, 2]]);
    queue.put(at(1000), counts([3])).await;
    assert_eq!(queue.sequences(at(2000)).await, [vec![1, 2], vec![3]]);
    assert_eq!(queue.backlog().await, 3);
}

async fn a_full_batch_is_due_at_once(engine: &Engine) {
    let queue = engine.queue(Format::Pusher).await;
    queue.put(START, counts(1..=201)).await;
    assert_eq!(queue.sequences(START).await, [Vec::from_iter(1..=100), Vec::from_iter(101..=200)]);
    assert_eq!(queue.sequences(at(1000)).await[2], [201]);
}

async fn a_batch_is_bounded_in_bytes(engine: &Engine) {
    let queue = engine.queue(Format::Pusher).await;
    let large = || Kind::ClientEvent {
        event: "client-x".into(),
        data: "é".repeat(5000),
        socket_id: "1.1".into(),
        user_id: None,
    };
    queue.put(START, (1..=8).map(|sequence| event(sequence, "private-a", large()))).await;
    assert_eq!(queue.sequences(START).await, [[1, 2, 3, 4, 5, 6]]);
    assert_eq!(queue.sequences(at(1000)).await[1], [7, 8]);
}

async fn a_departure_waits_three_seconds(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    queue.put(START, [event(1, "presence-a", removed("7")), event(2, "presence-a", Kind::ChannelVacated)]).await;
    let early = queue.due(ID, at(2999), 9, &[]).await.unwrap();
    assert_eq!((early.deliveries.len(), early.next), (0, Some(at(3000))));
    assert_eq!(queue.sequences(at(3000)).await, [[1], [2]]);
    assert_eq!(queue.backlog().await, 2);
}

async fn a_return_cancels_only_its_own_departure(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let on = |sequence, kind| event(sequence, "presence-a", kind);
    queue.put(START, [on(1, removed("7")), on(2, removed("8")), on(2, Kind::ChannelVacated)]).await;
    queue.put(at(2999), [on(3, Kind::ChannelOccupied), on(3, added("7")), event(4, "presence-b", added("8"))]).await;
    assert_eq!(queue.sequences(at(9000)).await, [[4], [2]]);
    assert_eq!(queue.backlog().await, 2);
}

async fn a_late_return_follows_its_departure(engine: &Engine) {
    let queue = engine.queue(Format::Pusher).await;
    queue.put(START, [event(1, "a", Kind::ChannelVacated)]).await;
    queue.put(at(3000), [event(2, "a", Kind::ChannelOccupied)]).await;
    assert_eq!(queue.sequences(at(4000)).await, [[1, 2]]);
}

async fn an_unwanted_departure_still_silences_the_return(engine: &Engine) {
    let mut queue = engine.queue(Format::Envelope).await;
    queue.endpoint.events = vec!["channel_occupied".into()];
    queue.put(START, [event(1, "a", Kind::ChannelVacated), event(2, "b", Kind::ChannelVacated)]).await;
    queue.put(at(1000), [event(3, "a", Kind::ChannelOccupied)]).await;
    queue.put(at(4000), [event(4, "b", Kind::ChannelOccupied)]).await;
    assert_eq!(queue.sequences(at(9000)).await, [[4]]);
    assert_eq!(queue.backlog().await, 1);
}

async fn a_full_backlog_refuses_and_counts(engine: &Engine) {
    let queue = engine.queue_with(Format::Envelope, Config { max_backlog: 2, ..Config::default() }).await;
    assert_eq!(queue.put(START, orders(1..=4)).await, 2);
    assert_eq!(queue.status(ID).await.unwrap(), Status { backlog: 2, dropped: 2, ..Status::default() });

    let success = attempt(&queue.ready(START).await[0], Outcome::Delivered, START);
    queue.settle(ID, vec![success], None).await.unwrap();
    assert_eq!(queue.put(START, orders([5])).await, 0);
    assert_eq!(queue.sequences(at(9000)).await, [[2], [5]]);
}

async fn a_flood_from_anyone_leaves_room_for_those_who_are_trusted(engine: &Engine) {
    let queue = engine.queue_with(Format::Envelope, Config { max_backlog: 3, ..Config::default() }).await;
    let flood = |kind: &'static str| (1..=9).map(move |n| event(n, &format!("{kind}-{n}"), Kind::ChannelOccupied));
    assert_eq!(queue.put(START, flood("public")).await, 6);
    assert_eq!(queue.put(START, [event(10, "public-1", Kind::ChannelVacated)]).await, 1);
    assert_eq!(queue.put(START, flood("private")).await, 6);
    assert_eq!(queue.put(START, orders(11..=13)).await, 0);
    assert_eq!(queue.backlog().await, 9);
}

async fn a_publish_that_is_repeated_is_taken_once(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let order = |offset| Published { once: true, ..published(START.sequence() + offset, "orders", "order", "{}") };
    for events in [vec![order(1), order(1)], vec![order(1), order(2)]] {
        let entries = events.iter().filter_map(|event| routing::published(event, [&queue.endpoint])).collect();
        queue.record(entries, START).await.unwrap();
        queue.distribute(START).await.unwrap();
        let sent = queue.ready(START).await;
        assert_eq!(sent.len(), 1);
        queue.settle(ID, vec![attempt(&sent[0], Outcome::Delivered, START)], None).await.unwrap();
    }
}
