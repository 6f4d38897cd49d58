//! Devices and the queues of push services, on both engines.

use super::{
    START, attempt,
    engines::{Engine, on_both_engines},
};
use crate::{
    Config,
    queue::{Change, Changed, Entry, Handling, Outcome, PUSH_LOG, Part, Route, Source, Status, Tally},
};

on_both_engines![
    a_change_happens_whole_or_not_at_all,
    members_are_read_in_ranges,
    the_first_vapid_key_stays,
    a_job_is_replaced_once_and_leaves_only_its_log,
];

fn creation(id: &str) -> Change {
    Change {
        id: id.into(),
        expected: None,
        parts: Some(["first".into(), "[]".into()]),
        joins: vec!["news".into()],
        leaves: Vec::new(),
        tallies: vec![Tally { name: "devices".into(), step: 1, limit: 3 }],
    }
}

async fn a_change_happens_whole_or_not_at_all(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    for id in ["a", "b", "c"] {
        assert_eq!(outbox.change_device(creation(id)).await.unwrap(), Changed::Done);
    }
    assert_eq!(outbox.change_device(creation("a")).await.unwrap(), Changed::Conflict);
    assert_eq!(outbox.change_device(creation("d")).await.unwrap(), Changed::AtLimit("devices".into()));
    let deletion = Change {
        expected: Some("first".into()),
        parts: None,
        joins: Vec::new(),
        leaves: vec!["news".into()],
        tallies: vec![Tally { name: "devices".into(), step: -1, limit: 0 }],
        ..creation("b")
    };
    assert_eq!(outbox.change_device(deletion).await.unwrap(), Changed::Done);

    assert_eq!(outbox.members(&["news".into()], "", "~", 9).await.unwrap(), [["a", "c"]]);
    assert_eq!(outbox.tally("devices").await.unwrap(), 2);
    assert_eq!(outbox.device("a", Part::Interests).await.unwrap().as_deref(), Some("[]"));
    assert_eq!(outbox.device("b", Part::Definition).await.unwrap(), None);
    assert_eq!(engine.open("2", &Config::default()).device("a", Part::Definition).await.unwrap(), None);
}

async fn members_are_read_in_ranges(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    for id in ["c", "a", "b"] {
        outbox.change_device(creation(id)).await.unwrap();
    }
    let audiences = ["nobody".to_owned(), "news".to_owned()];
    assert_eq!(outbox.members(&audiences, "a", "c", 9).await.unwrap(), [vec![], vec!["b"]]);
    assert_eq!(outbox.members(&audiences, "", "~", 2).await.unwrap(), [vec![], vec!["a", "b"]]);
}

async fn the_first_vapid_key_stays(engine: &Engine) {
    for candidate in ["first", "second"] {
        assert_eq!(engine.open("1", &Config::default()).vapid_key(candidate).await.unwrap(), "first");
    }
}

async fn a_job_is_replaced_once_and_leaves_only_its_log(engine: &Engine) {
    const QUEUE: &str = "push-other";
    let outbox = engine.open("1", &Config { max_backlog: 1, ..Config::default() });
    outbox.vapid_key("key").await.unwrap();
    let route = |n| Route::new(QUEUE, n, Handling::Alone);
    let job = |n: u64| Entry::new(n.to_string(), n, Source::Published, vec![route(n)]);
    let first = job(1);
    assert_eq!(outbox.enqueue(vec![first.clone(), job(2)], START).await.unwrap().refused, [QUEUE]);
    for _ in 0..2 {
        outbox.replace(QUEUE, &first.routes[0].id, vec![job(3), job(4)], START).await.unwrap();
    }
    let due = outbox.due(QUEUE, START, 9, &[]).await.unwrap().deliveries;
    assert_eq!(due.iter().map(|delivery| &delivery.events[0]).collect::<Vec<_>>(), ["3", "4"]);

    let attempts = vec![attempt(&due[0], Outcome::Delivered, START), attempt(&due[1], Outcome::Failed, START)];
    outbox.settle(QUEUE, attempts, None).await.unwrap();
    assert_eq!(outbox.status(QUEUE).await.unwrap(), Status { dropped: 1, ..Status::default() });
    assert_eq!(outbox.log(PUSH_LOG, None, 9).await.unwrap().len(), 2);
}
