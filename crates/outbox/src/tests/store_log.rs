//! The delivery log, redelivery and pruning, on both engines.

use super::{
    START, at, attempt,
    engines::{Engine, ID, Queue, on_both_engines},
    order,
};
use crate::{
    Config,
    queue::{
        Attempt, CHUNK, Delivery,
        Outcome::{self, Delivered, Failed, Retrying},
        Redelivery, Retention, Status,
    },
    webhook::endpoint::Format,
};

on_both_engines![
    the_log_is_paged_from_the_newest,
    health_is_kept_until_it_is_replaced,
    redelivery_restarts_a_finished_delivery_and_hastens_a_pending_one,
    failed_deliveries_are_revived_while_there_is_room,
    an_archived_delivery_is_logged_and_can_be_redelivered,
    pruning_by_count_spares_failed_and_pending_deliveries,
    pruning_by_age_spares_pending_deliveries,
    a_long_log_is_pruned_in_steps,
];

/// Queues a delivery for each outcome, and settles them one millisecond apart.
async fn history(queue: &Queue, outcomes: &[Outcome]) -> Vec<Attempt> {
    queue.put(START, (0..outcomes.len()).map(|n| order(n as u64, "{}"))).await;
    let deliveries = queue.ready(START).await;
    let attempts: Vec<_> = (0..outcomes.len()).map(|n| attempt(&deliveries[n], outcomes[n], at(n as u64))).collect();
    queue.settle(ID, attempts.clone(), None).await.unwrap();
    attempts
}

async fn logged(queue: &Queue) -> Vec<Attempt> {
    queue.log(ID, None, 1000).await.unwrap().into_iter().rev().map(|(_, attempt)| attempt).collect()
}

/// Which of the attempts' deliveries can still be redelivered.
async fn kept(queue: &Queue, attempts: &[Attempt]) -> Vec<bool> {
    let mut kept = Vec::new();
    for attempt in attempts {
        kept.push(queue.redeliver(ID, &attempt.id, START).await.unwrap() == Redelivery::Queued);
    }
    kept
}

async fn the_log_is_paged_from_the_newest(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let attempts = history(&queue, &[Delivered, Retrying, Failed]).await;
    assert_eq!(queue.log(ID, None, 2).await.unwrap(), [(3, attempts[2].clone()), (2, attempts[1].clone())]);
    assert_eq!(queue.log(ID, Some(2), 2).await.unwrap(), [(1, attempts[0].clone())]);
    assert_eq!(queue.log(ID, Some(-5), 2).await.unwrap(), []);
}

async fn health_is_kept_until_it_is_replaced(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let health = Some("{}".to_owned());
    queue.settle(ID, Vec::new(), health.clone()).await.unwrap();
    history(&queue, &[Retrying, Failed]).await;
    assert_eq!(queue.status(ID).await.unwrap(), Status { backlog: 1, failed: 1, dropped: 0, health });
}

async fn redelivery_restarts_a_finished_delivery_and_hastens_a_pending_one(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let attempts = history(&queue, &[Delivered, Retrying, Failed]).await;
    assert_eq!(kept(&queue, &attempts).await, [true; 3]);
    let due: Vec<_> = queue.ready(START).await.iter().map(|delivery| delivery.attempts).collect();
    assert_eq!(due, [0, 1, 0]);
    assert_eq!(queue.status(ID).await.unwrap(), Status { backlog: 3, ..Status::default() });
    assert_eq!(queue.redeliver(ID, "msg_other", START).await.unwrap(), Redelivery::Unknown);
}

async fn failed_deliveries_are_revived_while_there_is_room(engine: &Engine) {
    let attempts = history(&engine.queue(Format::Envelope).await, &[Failed, Delivered, Failed, Failed]).await;
    let queue = engine.queue_with(Format::Envelope, Config { max_backlog: 2, ..Config::default() }).await;
    assert_eq!(queue.redeliver_failed(ID, at(1)).await.unwrap(), 1);
    assert_eq!(queue.redeliver_failed(ID, at(9)).await.unwrap(), 1);
    assert_eq!(queue.sequences(at(9)).await, [[0], [2]]);
    assert_eq!(queue.redeliver(ID, &attempts[3].id, at(9)).await.unwrap(), Redelivery::BacklogFull);
}

async fn an_archived_delivery_is_logged_and_can_be_redelivered(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let delivery = Delivery { id: "msg_1".into(), attempts: 0, events: vec!["{}".into()], note: None };
    let sent = [attempt(&delivery, Failed, START)];
    queue.archive(ID, "{}".into(), sent[0].clone(), None).await.unwrap();
    assert_eq!(logged(&queue).await, sent);
    assert_eq!((queue.status(ID).await.unwrap(), queue.ready(START).await), (Status::default(), vec![]));
    assert_eq!(kept(&queue, &sent).await, [true]);
    assert_eq!(queue.ready(START).await, [delivery]);
}

async fn pruning_by_count_spares_failed_and_pending_deliveries(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let attempts = history(&queue, &[Retrying, Failed, Failed, Delivered, Delivered, Delivered]).await;
    assert!(!queue.prune(ID, Retention { since: START, entries: 2, failed: 1 }).await.unwrap());
    assert_eq!(logged(&queue).await, attempts[4..]);
    assert_eq!(kept(&queue, &attempts).await, [true, false, true, false, true, true]);
}

async fn pruning_by_age_spares_pending_deliveries(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    let attempts = history(&queue, &[Retrying, Failed, Delivered, Failed, Delivered]).await;
    queue.prune(ID, Retention { since: at(3), entries: 99, failed: 99 }).await.unwrap();
    assert_eq!(logged(&queue).await, attempts[3..]);
    assert_eq!(kept(&queue, &attempts).await, [true, false, false, true, true]);
}

async fn a_long_log_is_pruned_in_steps(engine: &Engine) {
    let queue = engine.queue(Format::Envelope).await;
    history(&queue, &[Delivered; CHUNK as usize + 10]).await;
    let retention = Retention { since: START, entries: 1, failed: 1 };
    assert!(queue.prune(ID, retention).await.unwrap());
    assert!(!queue.prune(ID, retention).await.unwrap());
    assert_eq!(logged(&queue).await.len(), 1);
}
