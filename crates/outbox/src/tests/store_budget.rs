//! The budget in bytes, and what is missed for want of room, on both engines.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    START, added, at, attempt, endpoint,
    engines::{Engine, ID, Queue, on_both_engines},
    event, order, removed,
};
use crate::{
    Config, Kind,
    queue::{Entry, Handling, Loss, Missed, Outcome, Retention, Route, Source},
    webhook::{
        endpoint::{Endpoint, Format, Reason},
        event::Event,
        routing,
    },
};

on_both_engines![
    an_event_is_stored_once_and_stays_until_the_last_endpoint_lets_go,
    dead_endpoints_stay_within_the_budget_and_leave_room_for_a_live_one,
    a_flood_from_anyone_leaves_most_of_the_bytes_to_the_app,
    the_log_and_finished_deliveries_stay_within_their_share,
    a_job_with_no_room_for_its_successors_waits,
    departures_do_not_pile_up_for_an_endpoint_that_is_sent_nothing,
    misses_add_up_until_they_are_told,
    every_byte_is_given_back,
];

const BUDGET: i64 = 1 << 20;

async fn small_queue(engine: &Engine) -> Queue {
    engine.queue_with(Format::Envelope, Config { max_bytes: Some(BUDGET as u64), ..Config::default() }).await
}

async fn add_endpoints(queue: &Queue, count: usize, format: Format) -> Vec<Endpoint> {
    let endpoints: Vec<_> = (0..count).map(|n| endpoint(&format!("ep_{format:?}{n}"), format)).collect();
    for endpoint in &endpoints {
        assert!(queue.save_endpoint(endpoint).await.unwrap());
    }
    endpoints
}

fn large(sequence: u64) -> Event {
    order(sequence, &"x".repeat(10_000))
}

async fn put_for(queue: &Queue, endpoints: &[Endpoint], events: impl Iterator<Item = Event>) -> usize {
    let entries = events.filter_map(|event| routing::observed(&event, endpoints)).collect();
    queue.enqueue(entries, START).await.unwrap().refused.len()
}

async fn an_event_is_stored_once_and_stays_until_the_last_endpoint_lets_go(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let endpoints = add_endpoints(&queue, 20, Format::Envelope).await;
    put_for(&queue, &endpoints, (0..10).map(large)).await;
    assert!((100_000..200_000).contains(&queue.bytes().await), "{}", queue.bytes().await);
    for endpoint in &endpoints[1..] {
        queue.remove(&endpoint.id).await.unwrap();
    }
    let due = queue.due(&endpoints[0].id, START, 1, &[]).await.unwrap().deliveries;
    assert_eq!(super::events_of(&due[0]), [large(0)]);
    queue.remove(&endpoints[0].id).await.unwrap();
    assert_eq!(queue.bytes().await, 0);
}

async fn dead_endpoints_stay_within_the_budget_and_leave_room_for_a_live_one(engine: &Engine) {
    let queue = small_queue(engine).await;
    let dead = add_endpoints(&queue, 3, Format::Envelope).await;
    for (endpoint, taken) in dead.chunks(1).zip([50, 25, 12]) {
        let refused = put_for(&queue, endpoint, (0..200).map(large)).await;
        assert!((200 - refused).abs_diff(taken) <= 2, "{refused} refused");
    }
    assert!(queue.bytes().await < BUDGET);
    assert_eq!(queue.put(START, (0..5).map(large)).await, 0);
}

async fn a_flood_from_anyone_leaves_most_of_the_bytes_to_the_app(engine: &Engine) {
    let queue = small_queue(engine).await;
    assert!(queue.put(START, (0..2000).map(|n| event(n, &format!("public-{n}"), Kind::ChannelOccupied))).await > 1000);
    assert_eq!(queue.put(START, [event(1, "presence-a", added("7"))]).await, 0);
    assert_eq!(queue.put(START, (0..25).map(large)).await, 0);
}

async fn the_log_and_finished_deliveries_stay_within_their_share(engine: &Engine) {
    let queue = small_queue(engine).await;
    for round in 0..40 {
        assert_eq!(queue.put(START, (0..20).map(|n| large(round * 20 + n))).await, 0);
        let outcome = [Outcome::Delivered, Outcome::Failed][round as usize % 2];
        let attempts = queue.ready(START).await.iter().map(|sent| attempt(sent, outcome, at(round))).collect();
        queue.settle(ID, attempts, None).await.unwrap();
        assert!(queue.bytes().await < BUDGET / 4, "{}", queue.bytes().await);
    }
    assert_eq!(queue.log(ID, None, 1).await.unwrap()[0].0, 800);
    assert!(queue.status(ID).await.unwrap().failed > 0);
}

async fn a_job_with_no_room_for_its_successors_waits(engine: &Engine) {
    const QUEUE: &str = "push-other";
    let queue = small_queue(engine).await;
    let jobs = |source, count| {
        Entry::new("x".repeat(4000), 1, source, (0..count).map(|_| Route::new(QUEUE, 1, Handling::Alone)).collect())
    };
    let broadcasts = jobs(Source::Published, 2);
    queue.enqueue(vec![broadcasts.clone()], START).await.unwrap();
    for route in &broadcasts.routes {
        queue.replace(QUEUE, &route.id, vec![jobs(Source::Authorized, 200)], START).await.unwrap();
    }
    let due = queue.due(QUEUE, START, 999, &[]).await.unwrap();
    assert_eq!((due.deliveries.len(), due.next), (200, Some(at(10_000))));
    assert!(queue.bytes().await < 100_000);
}

async fn departures_do_not_pile_up_for_an_endpoint_that_is_sent_nothing(engine: &Engine) {
    let mut queue = small_queue(engine).await;
    queue.endpoint.disable(Reason::Manual, START);
    for second in 0..20 {
        let vacated = |n| event(second * 10 + n, &format!("{second}-{n}"), Kind::ChannelVacated);
        queue.put(at(second * 1000), (0..10).map(vacated)).await;
    }
    let oldest_wait_ends = queue.survey(vec![ID.into()]).await.unwrap().work[0].next;
    assert_eq!(oldest_wait_ends, Some(at(20_000)));
}

async fn misses_add_up_until_they_are_told(engine: &Engine) {
    let mut queue = engine.queue_with(Format::Envelope, Config { max_backlog: 1, ..Config::default() }).await;
    let orders = |millis: [u64; 2]| millis.map(|millis| order(at(millis).sequence(), "{}"));
    queue.put(START, orders([1, 2])).await;
    queue.endpoint.disable(Reason::Manual, START);
    assert_eq!(queue.put(START, orders([4, 3])).await, 0);

    let notice = || Entry::new("{}".into(), 1, Source::Authorized, vec![Route::new(ID, 1, Handling::Alone)]);
    for _ in 0..2 {
        queue.tell_missed(notice(), START).await.unwrap();
    }
    let notes = queue.ready(START).await.into_iter().filter_map(|delivery| delivery.note);
    let told: Vec<Missed> = notes.map(|note| serde_json::from_str(&note).unwrap()).collect();
    let counts = [(Loss::BacklogFull, 1), (Loss::Disabled, 2)].into();
    assert_eq!(told, [Missed { first: at(2).0, last: at(4).0, counts }]);
}

async fn every_byte_is_given_back(engine: &Engine) {
    let queue = small_queue(engine).await;
    let mut endpoints = add_endpoints(&queue, 2, Format::Envelope).await;
    endpoints.extend(add_endpoints(&queue, 2, Format::Pusher).await);
    let mut random = StdRng::seed_from_u64(1);
    for step in 1..400 {
        let now = at(step * 500);
        let id = &endpoints[random.random_range(0..4)].id;
        let user = random.random_range(0..3).to_string();
        let kind = [added(&user), removed(&user), Kind::SubscriptionCount(1)][random.random_range(0..3)].clone();
        // Redis would remember the events that have an identity, which is no endpoint's to give back.
        let entry = routing::observed(&event(now.sequence(), "presence-a", kind), &endpoints).unwrap();
        queue.enqueue(vec![Entry { identity: None, ..entry }], now).await.unwrap();
        let outcome = [Outcome::Delivered, Outcome::Retrying, Outcome::Failed][random.random_range(0..3)];
        let due = queue.due(id, now, 2, &[]).await.unwrap().deliveries;
        queue.settle(id, due.iter().map(|sent| attempt(sent, outcome, now)).collect(), None).await.unwrap();
        match step % 50 {
            0 => _ = queue.redeliver_failed(id, now).await.unwrap(),
            25 => _ = queue.prune(id, Retention { since: START, entries: 3, failed: 3 }).await.unwrap(),
            _ => {}
        }
    }
    assert!(queue.bytes().await > 10_000);
    for endpoint in &endpoints {
        queue.remove(&endpoint.id).await.unwrap();
    }
    assert_eq!(queue.bytes().await, 0);
}
