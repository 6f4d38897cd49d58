//! Stored formats. The files in `fixtures/` never change, and every release must read them. Those named `push` were
//! written by the binary of release 0.2.0, and the others by [`fill`].

use std::{fs, path::PathBuf, time::Duration};

use tabwire_common::{clock::Time, json, secret::Secret};
use tempfile::TempDir;

use super::{
    START, account, at, attempt, endpoint,
    engines::{Engine, ID, open_folder},
    event, events_of, removed,
    rig::Rig,
};
use crate::{
    Account, Config, Kind, push,
    queue::{
        Outcome, PUSH_LOG, Status,
        sqlite::{Durability, Folder},
    },
    webhook::{
        endpoint::{Endpoint, Format, PreviousSecret, Reason},
        event::Event,
        health::Health,
        routing,
    },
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
    let secret = |letter: &str| Secret::from(format!("whsec_{}", letter.repeat(32)));
    let previous_secrets = vec![PreviousSecret { secret: secret("B"), expires_at: at(1) }];
    let envelope = Endpoint { secret: secret("A"), previous_secrets, ..endpoint(ID, Format::Envelope) };
    [
        envelope,
        Endpoint { secret: secret("C"), channels: vec!["presence-*".into()], ..endpoint("ep_b", Format::Pusher) },
    ]
}

fn order(n: u64) -> Event {
    super::order(START.sequence() + n, "{\"n\":1}")
}

fn presence() -> [Event; 3] {
    [Kind::ChannelOccupied, Kind::CacheMiss, removed("7")].map(|kind| event(START.sequence(), "presence-a", kind))
}

/// Leaves a delivery in each state, an open batch, a waiting departure and a disabled endpoint.
async fn fill(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    let [envelope, mut pusher] = endpoints();
    outbox.save_endpoint(&envelope).await.unwrap();
    outbox.save_endpoint(&pusher).await.unwrap();
    outbox.enqueue((0..3).filter_map(|n| routing::observed(&order(n), [&envelope])).collect(), START).await.unwrap();
    outbox
        .enqueue(presence().iter().filter_map(|event| routing::observed(event, [&pusher])).collect(), START)
        .await
        .unwrap();
    let sent = outbox.due(ID, START, 3, &[]).await.unwrap().deliveries;
    let outcomes = [Outcome::Delivered, Outcome::Failed, Outcome::Retrying];
    let attempts = sent.iter().zip(outcomes).map(|(delivery, outcome)| attempt(delivery, outcome, START));
    outbox.settle(ID, attempts.collect(), Some(json::write(&HEALTH))).await.unwrap();
    pusher.revision = 2;
    pusher.disable(Reason::Gone, START);
    outbox.save_endpoint(&pusher).await.unwrap();
}

async fn check(engine: &Engine) {
    let outbox = engine.open("1", &Config::default());
    let [envelope, mut pusher] = endpoints();
    pusher.revision = 2;
    pusher.disable(Reason::Gone, START);
    let mut stored = outbox.read_endpoints().await;
    stored.sort_by_key(|endpoint| endpoint.id.clone());
    assert_eq!(stored, [envelope, pusher]);
    assert_eq!(
        outbox.status(ID).await.unwrap(),
        Status { backlog: 1, failed: 1, dropped: 0, health: Some(json::write(&HEALTH)) }
    );

    let log = outbox.log(ID, None, 9).await.unwrap();
    let outcomes: Vec<_> = log.iter().map(|(_, attempt)| attempt.outcome).collect();
    assert_eq!(outcomes, [Outcome::Retrying, Outcome::Failed, Outcome::Delivered]);
    assert_eq!(outbox.redeliver_failed(ID, START).await.unwrap(), 1);
    let later = START + Duration::from_secs(60);
    let due = outbox.due(ID, later, 9, &[]).await.unwrap().deliveries;
    let due: Vec<_> =
        due.iter().map(|delivery| (delivery.id.clone(), delivery.attempts, events_of(delivery))).collect();
    assert_eq!(due, [(log[1].1.id.clone(), 0, vec![order(1)]), (log[0].1.id.clone(), 1, vec![order(2)])]);
    assert_eq!(events_of(&outbox.due("ep_b", later, 9, &[]).await.unwrap().deliveries[0]), presence());
    assert_eq!(outbox.status("ep_b").await.unwrap().backlog, 3);

    for id in [ID, "ep_b"] {
        outbox.remove(id).await.unwrap();
    }
    // Redis may still remember the three channel events.
    assert!((0..=480).contains(&outbox.survey(Vec::new()).await.unwrap().bytes));
}

#[tokio::test]
async fn sqlite_format_1_is_upgraded_even_after_an_upgrade_was_cut_short() {
    let folder = folder_with("outbox-1.sqlite", SHARED_FILE);
    open_folder(folder.path());
    fs::copy(fixture("outbox-1.sqlite"), folder.path().join(SHARED_FILE)).unwrap();
    check(&Engine::sqlite_in(folder)).await;
}

#[tokio::test]
async fn sqlite_format_2_is_read() {
    check(&Engine::sqlite_in(folder_with("outbox-2.sqlite", FILE_NAME))).await;
}

#[tokio::test]
async fn sqlite_format_3_is_read() {
    check(&Engine::sqlite_in(folder_with("outbox-3.sqlite", FILE_NAME))).await;
}

#[tokio::test]
async fn redis_format_2_is_read() {
    check(&Engine::redis_in(folder_with("outbox-2.rdb", "dump.rdb"))).await;
}

#[tokio::test]
async fn a_synced_folder_waits_for_the_disk_at_each_commit() {
    let folder = TempDir::new().unwrap();
    let file = Folder::open(folder.path(), Durability::PowerCut).unwrap().file("1");
    let (level,): (u32,) = file.clone().run(|sql| sql.row("PRAGMA synchronous", [])).await.unwrap();
    assert_eq!(level, 2, "FULL");
    assert!(!file.try_write_in_place(|_| Ok(())));
}

#[tokio::test]
async fn redis_format_1_is_read() {
    check(&Engine::redis_in(folder_with("outbox-1.rdb", "dump.rdb"))).await;
}

/// Two endpoints that wait for one event, a device with a message to retry, and a broadcast to 210 devices that has
/// reached none.
async fn check_push(engine: Engine, public_key: &str, device: &str) -> Rig {
    let push = push::Config { subject: "mailto:push@example.com".into(), ..push::Config::default() };
    let minutes_later = Time(1_798_756_600_000);
    let rig = Rig::on(engine, minutes_later, Account { push: Some(push), ..account() }, Config::default()).await;
    let push = rig.app.push().unwrap();
    assert_eq!(push.public_key().await.unwrap(), public_key);
    while rig.store().log(PUSH_LOG, None, 999).await.unwrap().len() < 212 || rig.requests("second").is_empty() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let log = rig.store().log(PUSH_LOG, None, 211).await.unwrap();
    assert!(log.iter().all(|(_, attempt)| attempt.outcome == Outcome::Delivered));
    let for_ada = log.iter().find(|(_, attempt)| attempt.attempt == 2).unwrap().1.push.clone().unwrap();
    assert_eq!((for_ada.device.as_str(), for_ada.user.as_deref()), (device, Some("ada")));
    for (id, signatures) in [("first", 2), ("second", 1)] {
        let request = &rig.requests(id)[0];
        assert_eq!(request.body["data"]["text"], "x".repeat(5000));
        assert_eq!(request.headers["webhook-signature"].split(' ').count(), signatures);
    }

    assert_eq!(push.devices.interests(device).await.unwrap(), ["sport".to_owned()].into());
    push.devices.edit_interests(device, |interests| interests.clear()).await.unwrap();
    assert!(rig.store().tally("user_bytes").await.unwrap() > 0);
    push.devices.delete(device).await.unwrap();
    assert_eq!(rig.store().tally("user_bytes").await.unwrap(), 0);
    assert_eq!(rig.store().tally("anonymous_devices").await.unwrap(), 210);
    rig
}

#[tokio::test]
async fn sqlite_format_2_keeps_its_devices_and_its_journal() {
    let folder = folder_with("outbox-2-push.sqlite", FILE_NAME);
    let event = |channel, name| {
        serde_json::json!({ "sequence": 1_798_756_500_000_000_u64, "once": channel == "orders" && name == "ordered",
            "channel": channel, "name": name, "data": "{\"text\":\"é\"}" })
    };
    let events = json::write(&[event("orders", "ordered"), event("orders", "refund"), event("other", "order")]);
    let file = rusqlite::Connection::open(folder.path().join(FILE_NAME)).unwrap();
    file.execute("INSERT INTO journal (size, events) VALUES (3, ?)", [events]).unwrap();
    drop(file);

    let key = "BCdYcdCxbnENkNLAyMeoFG5M73LMgb9GzfDvCdRcplBl4hF8GPMG-EB5r-undxqn0DkOCPTFhRYHOJpUTTuVHjk";
    let rig = check_push(Engine::sqlite_in(folder), key, "web-other-2ae7d33e8882e10582878535d16c7fd5").await;
    assert_eq!(rig.events("first"), ["order orders", "ordered orders"]);
    assert_eq!(rig.requests("second")[1].body["data"]["text"], "é");
}

#[tokio::test]
async fn redis_format_1_keeps_its_devices_and_waits_for_the_old_nodes_to_stop() {
    let engine = Engine::redis_in(folder_with("outbox-1-push.rdb", "dump.rdb"));
    let refusal = engine.open("1", &Config::default()).endpoints().await.unwrap_err();
    assert!(refusal.to_string().contains("stop the old nodes first"), "{refusal}");
    assert_eq!(engine.command::<u32>(&["GET", "tabwire:{1}:webhooks:format"]), 1);

    engine.command::<()>(&["HSET", "tabwire:{1}:state", "format", "3"]);
    engine.open("1", &Config::default()).endpoints().await.unwrap();
    // The webhook, Ada's message and the broadcast.
    assert_eq!(engine.command::<u32>(&["HLEN", "tabwire:{1}:webhooks:events"]), 3);
    let key = "BOC8bPazNkJ-ijYDsUayoPoaFklREZQ1S_vNDDJVMrPBRt0WUXU0vlBp2ZXkioX5RO9WVoEHgoWNraFP28cg2mQ";
    check_push(engine, key, "web-other-74860e09d89f652224cf364260a278aa").await;
}

/// For a new format, add what this writes to `fixtures/`: run it with `TABWIRE_KEEP_FIXTURES=NAME`.
#[tokio::test]
async fn what_this_release_writes_is_read() {
    let (sqlite, redis) = (Engine::sqlite(), Engine::redis());
    fill(&sqlite).await;
    fill(&redis).await;
    if let Ok(name) = std::env::var("TABWIRE_KEEP_FIXTURES") {
        redis.command::<()>(&["SAVE"]);
        sqlite.open("1", &Config::default()).close().await;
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
    file.pragma_update(None, "user_version", 9).unwrap();
    drop(file);
    redis.command::<()>(&["SET", "tabwire:{1}:webhooks:format", "9"]);

    for (engine, place) in [(&sqlite, FILE_NAME), (&redis, "tabwire:{1}:webhooks:format")] {
        let message = engine.open("1", &Config::default()).endpoints().await.err().unwrap().to_string();
        assert!(message.contains(&format!("{place} holds webhook outbox format 9")), "{message}");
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
    assert!(engine.open("2", &Config::default()).save_endpoint(&endpoint(ID, Format::Pusher)).await.unwrap());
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
    let large = |n| super::order(n, &"x".repeat(10_000));
    engine.queue(Format::Envelope).await.put(START, (0..1000).map(large)).await;
    assert!(size() > 10_000_000);
    assert!(engine.open("1", &Config::default()).remove(ID).await.unwrap());
    assert!(size() < 2_000_000, "{}", size());
}
