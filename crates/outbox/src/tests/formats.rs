//! Stored formats. The files in `fixtures/` were written by [`fill`] and never change: every release must read them.

use std::{fs, path::PathBuf, time::Duration};

use tempfile::TempDir;

use super::{
    START, at, attempt, endpoint,
    engines::{Engine, ID},
    event, published, removed,
};
use crate::{
    Config, Kind,
    endpoint::{Endpoint, Format, PreviousSecret, Reason},
    event::Event,
    health::Health,
    outbox::{Entry, Outcome, Status, sqlite::Folder},
    secret::Secret,
};

/// Format 1 kept every app in it.
const SHARED_FILE: &str = "webhooks.sqlite";
const FILE_NAME: &str = "webhooks-1.sqlite";
const HEALTH: Health = Health { consecutive_failures: 2, failing_since: Some(START), last_success_at: Some(START) };

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn folder_with(name: &str, copied_as: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::copy(fixture(name), folder.path().join(copied_as)).unwrap();
    folder
}

fn endpoints() -> [Endpoint; 2] {
    let secret = |letter: &str| Secret::try_from(format!("whsec_{}", letter.repeat(32))).unwrap();
    let previous_secret = Some(PreviousSecret { secret: secret("B"), expires_at: at(1) });
    let envelope = Endpoint { secret: secret("A"), previous_secret, ..endpoint(ID, Format::Envelope) };
    [
        envelope,
        Endpoint { secret: secret("C"), channels: vec!["presence-*".into()], ..endpoint("ep_b", Format::Pusher) },
    ]
}

fn order(n: u64) -> Event {
    published(START.sequence() + n, "orders", "order", "{\"n\":1}").into_event()
}

fn presence() -> [Event; 3] {
    [Kind::ChannelOccupied, Kind::CacheMiss, removed("7")].map(|kind| event(START.sequence(), "presence-a", kind))
}

/// Leaves a delivery in each state, an open batch, a waiting departure and a disabled endpoint.
async fn fill(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    let [envelope, mut pusher] = endpoints();
    outbox.save(&envelope).await.unwrap();
    outbox.save(&pusher).await.unwrap();
    outbox.enqueue((0..3).map(|n| Entry::new(&envelope, &order(n))).collect(), START).await.unwrap();
    outbox.enqueue(presence().iter().map(|event| Entry::new(&pusher, event)).collect(), START).await.unwrap();
    let sent = outbox.due(ID, START, 3, &[]).await.unwrap().deliveries;
    let outcomes = [Outcome::Delivered, Outcome::Failed, Outcome::Retrying];
    let attempts = sent.iter().zip(outcomes).map(|(delivery, outcome)| attempt(delivery, outcome, START));
    outbox.settle(ID, attempts.collect(), Some(HEALTH)).await.unwrap();
    pusher.revision = 2;
    pusher.disable(Reason::Gone, START);
    outbox.save(&pusher).await.unwrap();
}

async fn check(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    let [envelope, mut pusher] = endpoints();
    pusher.revision = 2;
    pusher.disable(Reason::Gone, START);
    let mut stored = outbox.endpoints().await.unwrap();
    stored.sort_by_key(|endpoint| endpoint.id.clone());
    assert_eq!(stored, [envelope, pusher]);
    assert_eq!(outbox.status(ID).await.unwrap(), Status { backlog: 1, failed: 1, dropped: 0, health: HEALTH });

    let log = outbox.log(ID, None, 9).await.unwrap();
    let outcomes: Vec<_> = log.iter().map(|(_, attempt)| attempt.outcome).collect();
    assert_eq!(outcomes, [Outcome::Retrying, Outcome::Failed, Outcome::Delivered]);
    assert_eq!(outbox.redeliver_failed(ID, START).await.unwrap(), 1);
    let later = START + Duration::from_secs(60);
    let due = outbox.due(ID, later, 9, &[]).await.unwrap().deliveries;
    let due: Vec<_> = due.into_iter().map(|delivery| (delivery.id, delivery.attempts, delivery.events)).collect();
    assert_eq!(due, [(log[1].1.id.clone(), 0, vec![order(1)]), (log[0].1.id.clone(), 1, vec![order(2)])]);
    assert_eq!(outbox.due("ep_b", later, 9, &[]).await.unwrap().deliveries[0].events, presence());
}

#[tokio::test]
async fn sqlite_format_1_is_upgraded_even_after_an_upgrade_was_cut_short() {
    let folder = folder_with("outbox-1.sqlite", SHARED_FILE);
    Folder::open(folder.path(), Default::default()).unwrap();
    fs::copy(fixture("outbox-1.sqlite"), folder.path().join(SHARED_FILE)).unwrap();
    check(&Engine::sqlite_in(folder)).await;
}

#[tokio::test]
async fn sqlite_format_2_is_read() {
    check(&Engine::sqlite_in(folder_with("outbox-2.sqlite", FILE_NAME))).await;
}

#[tokio::test]
async fn redis_format_1_is_read() {
    check(&Engine::redis_in(folder_with("outbox-1.rdb", "dump.rdb"))).await;
}

/// For a new format, add what this writes to `fixtures/`: run it with `TABWIRE_KEEP_FIXTURES=NAME`.
#[tokio::test]
async fn what_this_release_writes_is_read() {
    let (sqlite, redis) = (Engine::sqlite(), Engine::redis());
    fill(&sqlite).await;
    fill(&redis).await;
    if let Ok(name) = std::env::var("TABWIRE_KEEP_FIXTURES") {
        redis.command::<()>(&["SAVE"]);
        fs::copy(sqlite.folder().join(FILE_NAME), fixture(&format!("{name}.sqlite"))).unwrap();
        fs::copy(redis.folder().join("dump.rdb"), fixture(&format!("{name}.rdb"))).unwrap();
    }
    check(&sqlite).await;
    check(&redis).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let (sqlite, redis) = (Engine::sqlite(), Engine::redis());
    let running = redis.queue(Format::Pusher).await;
    let file = rusqlite::Connection::open(sqlite.folder().join(FILE_NAME)).unwrap();
    file.pragma_update(None, "user_version", 3).unwrap();
    drop(file);
    redis.command::<()>(&["SET", "tabwire:{1}:webhooks:format", "3"]);

    for (engine, place) in [(&sqlite, FILE_NAME), (&redis, "tabwire:{1}:webhooks:format")] {
        let message = engine.open("1", &Config::default()).endpoints().await.err().unwrap().to_string();
        assert!(message.contains(&format!("{place} holds webhook outbox format 3")), "{message}");
    }
    assert!(running.remove(ID).await.is_err());
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let engine = Engine::sqlite();
    let (path, text) = (engine.folder().join(FILE_NAME), "not a database\n".repeat(100));
    fs::write(&path, &text).unwrap();
    let message = engine.open("1", &Config::default()).endpoints().await.err().unwrap().to_string();
    assert!(message.contains(FILE_NAME), "{message}");
    assert_eq!(fs::read_to_string(path).unwrap(), text);
    assert!(engine.open("2", &Config::default()).save(&endpoint(ID, Format::Pusher)).await.unwrap());
}

#[cfg(unix)]
#[tokio::test]
async fn only_the_owner_can_read_the_secrets() {
    use std::os::unix::fs::PermissionsExt;

    let engine = Engine::sqlite();
    let _open = engine.queue(Format::Envelope).await;
    let modes =
        fs::read_dir(engine.folder()).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
    assert_eq!(modes.map(|mode| mode & 0o777).collect::<Vec<_>>(), [0o600; 3]);
}

#[tokio::test]
async fn a_file_gives_back_the_room_of_what_is_deleted() {
    let engine = Engine::sqlite();
    let size = || fs::metadata(engine.folder().join(FILE_NAME)).unwrap().len();
    let large = |n| published(n, "orders", "order", &"x".repeat(10_000)).into_event();
    engine.queue(Format::Envelope).await.put(START, (0..1000).map(large)).await;
    assert!(size() > 10_000_000);
    assert!(engine.open("1", &Config::default()).remove(ID).await.unwrap());
    assert!(size() < 2_000_000, "{}", size());
}
