use std::{fs, path::PathBuf, time::Duration};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tabwire_protocol::{channel::ChannelName, cursor::Cursor};
use tempfile::TempDir;

use super::store::Store;
use crate::{
    config::Retention,
    log::{Append, IdempotencyKey, Page, Range, Receipt, Verdict},
    model::{Event, SocketId, Stored},
};

const RETENTION: Retention = Retention { events: 3, seconds: 10, bytes: 1 << 20, sync: false };
const ROOMY: Retention = Retention { events: 100_000, bytes: 1 << 30, ..RETENTION };
const BOOT: &str = "boot 1";
const DAY: u64 = 86_400;

struct Scene {
    dir: TempDir,
    retention: Retention,
    store: Store,
    now: Duration,
    /// How far the wall clock, which gives the stamps, is ahead.
    skew: Duration,
}

fn name(text: &str) -> ChannelName {
    text.parse().unwrap()
}

impl Scene {
    fn new(retention: Retention) -> Self {
        Self::open(TempDir::new().unwrap(), retention, BOOT, Duration::ZERO)
    }

    fn open(dir: TempDir, retention: Retention, boot: &str, now: Duration) -> Self {
        let store = Store::open(dir.path().join("history.sqlite"), retention, boot, now).unwrap();
        Self { dir, retention, store, now, skew: Duration::ZERO }
    }

    /// Starts again from a copy of the files as they are now, as after `kill -9`, once `harm` has been at them.
    fn crash(&self, boot: &str, harm: impl FnOnce(&dyn Fn(&str) -> PathBuf)) -> Self {
        let dir = TempDir::new().unwrap();
        for entry in fs::read_dir(self.dir.path()).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), dir.path().join(entry.file_name())).unwrap();
        }
        harm(&|extension| dir.path().join("history").with_extension(extension));
        Self::open(dir, self.retention, boot, self.now)
    }

    fn restart(&self) -> Self {
        self.crash(BOOT, |_| ())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.path().join("history").with_extension(extension)
    }

    fn append(&self, batch: &[Append]) -> Vec<Receipt> {
        let stamp = (self.now + self.skew).as_micros() as u64 + self.store.head().seq;
        let quickly = self.store.append_quickly(batch, stamp, self.now);
        quickly.unwrap_or_else(|| self.store.append(batch, stamp, self.now).unwrap())
    }

    fn publish(&self, channels: &[&str]) {
        self.append(&channels.iter().map(|channel| Event::new(name(channel), "e", "x").into()).collect::<Vec<_>>());
    }

    fn fill(&self, count: usize, bytes: usize) {
        self.append(&vec![Event::new(name("a"), "e", "x".repeat(bytes)).into(); count]);
    }

    fn wait_until(&mut self, second: u64) {
        self.now = Duration::from_secs(second);
        while self.store.upkeep(self.now) == Some(self.now) {}
    }

    fn page(&self, channels: &[&str], after: u64, bytes: usize) -> Page {
        let channels = channels.iter().map(|channel| name(channel)).collect();
        self.store.read(&Range { channels, after, until: self.store.head().seq, bytes }, self.now).unwrap()
    }

    /// The channel's trim mark and retained seqs.
    fn read(&self, channel: &str) -> (u64, Vec<u64>) {
        let page = self.page(&[channel], 0, usize::MAX);
        (page.gaps.first().map_or(0, |(_, mark)| *mark), seqs(&page))
    }

    fn cached(&self, channel: &str) -> Option<u64> {
        self.store.cached(&name(channel), self.now).unwrap().map(|cached| cached.seq)
    }
}

fn seqs(page: &Page) -> Vec<u64> {
    page.events.iter().map(|(seq, _)| *seq).collect()
}

fn edit(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_busy_channel_trims_only_itself() {
    let scene = Scene::new(RETENTION);
    scene.publish(&["quiet", "busy", "busy", "busy", "busy", "busy"]);
    assert_eq!(scene.read("busy"), (3, vec![4, 5, 6]));
    assert_eq!(scene.read("quiet"), (0, vec![1]));
}

#[test]
fn the_byte_budget_drops_the_oldest_event_of_any_channel() {
    let size = Event::new(name("a"), "e", "x").size() as u64;
    let scene = Scene::new(Retention { bytes: 2 * size, ..RETENTION });
    scene.publish(&["a", "b", "c"]);
    assert_eq!([scene.read("a"), scene.read("b")], [(1, vec![]), (0, vec![2])]);
}

#[test]
fn an_expired_channel_keeps_its_mark_and_later_folds_into_the_floor() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(&["a", "a"]);
    scene.wait_until(9);
    assert_eq!(scene.read("a"), (0, vec![1, 2]));
    scene.wait_until(10);
    assert_eq!([scene.read("a"), scene.read("other")], [(2, vec![]), (0, vec![])]);
    scene.wait_until(20);
    assert_eq!([scene.read("a"), scene.read("other")], [(2, vec![]), (2, vec![])]);
    scene.publish(&["a"]);
    assert_eq!(scene.read("a"), (2, vec![3]), "the channel's loss is not forgotten when it wakes");
}

#[test]
fn a_cached_event_outlives_the_history_for_half_an_hour() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(&["cache-a", "cache-a", "plain"]);
    scene.wait_until(1799);
    assert_eq!([scene.cached("cache-a"), scene.cached("plain")], [Some(2), None]);
    assert_eq!(scene.restart().cached("cache-a"), Some(2));
    scene.wait_until(1801);
    assert_eq!(scene.cached("cache-a"), None);
    scene.now = Duration::ZERO;
    assert_eq!(scene.restart().cached("cache-a"), None, "the row is gone, not merely hidden");
}

#[test]
fn a_gap_marks_the_channel_and_clears_its_cache() {
    let scene = Scene::new(RETENTION);
    scene.publish(&["cache-a"]);
    scene.append(&[Stored::Gap(name("cache-a")).into()]);
    for mut scene in [scene.restart(), scene] {
        assert_eq!((scene.read("cache-a"), scene.cached("cache-a")), ((2, vec![1]), None));
        scene.wait_until(11);
        assert_eq!(scene.read("cache-a"), (2, vec![]), "an older event's expiry does not lower the mark");
    }
}

#[test]
fn a_page_merges_channels_in_order_and_ends_at_its_budget() {
    let scene = Scene::new(ROOMY);
    scene.publish(&["a", "a", "b", "c", "a", "b"]);
    let budget = 3 * Event::new(name("a"), "e", "x").size();
    let first = scene.page(&["b", "a"], 1, budget);
    assert_eq!((seqs(&first), first.through), (vec![2, 3, 5], 5));
    let second = scene.page(&["b", "a"], first.through, budget);
    assert_eq!((seqs(&second), second.through), (vec![6], 6));
}

#[test]
fn an_event_comes_back_with_the_connection_that_it_excludes() {
    let scene = Scene::new(RETENTION);
    let event = Event { except: Some(SocketId::generate()), ..Event::new(name("a"), "é", "\0\n") };
    scene.append(&[event.clone().into()]);
    assert_eq!(scene.restart().page(&["a"], 0, 1).events, [(1, event)]);
}

#[test]
fn a_key_is_taken_once_for_ten_minutes_across_a_restart() {
    let keyed = |channel, key| Append {
        key: Some(IdempotencyKey::new(&name(channel), key)),
        ..Event::new(name(channel), "e", "x").into()
    };
    let places = |receipts: &[Receipt]| receipts.iter().map(|r| (r.cursor.seq, r.verdict)).collect::<Vec<_>>();
    let mut scene = Scene::new(RETENTION);
    let first = scene.append(&[keyed("a", "k"), keyed("b", "k"), keyed("a", "k"), keyed("a", "other")]);
    assert_eq!(
        places(&first),
        [(1, Verdict::Stored), (2, Verdict::Stored), (1, Verdict::Repeat), (3, Verdict::Stored)]
    );
    scene.wait_until(599);
    let mut scene = scene.restart();
    assert_eq!(scene.append(&[keyed("b", "k")]), [Receipt { verdict: Verdict::Repeat, ..first[1] }]);
    let other = Append { stored: Stored::Event(Event::new(name("b"), "e", "other")), ..keyed("b", "k") };
    assert_eq!(scene.append(&[other]), [Receipt { verdict: Verdict::KeyTaken, ..first[1] }]);
    scene.wait_until(601);
    assert_eq!(places(&scene.append(&[keyed("b", "k")])), [(4, Verdict::Stored)]);
}

#[test]
fn only_a_crash_of_the_machine_changes_the_epoch() {
    for (is_closed, boot, is_kept) in [(true, "boot 2", true), (false, BOOT, true), (false, "boot 2", false)] {
        let scene = Scene::new(RETENTION);
        scene.publish(&["a"]);
        if is_closed {
            scene.store.close().unwrap();
        }
        let head = scene.crash(boot, |_| ()).store.head();
        assert_eq!((head == scene.store.head(), head.seq), (is_kept, 1), "closed: {is_closed}, {boot}");
    }
}

#[test]
fn a_history_that_was_synced_keeps_its_epoch_through_a_crash_of_the_machine() {
    let scene = Scene::new(Retention { sync: true, ..RETENTION });
    scene.publish(&["a"]);
    let flushed_witness = fs::read(scene.file("head")).unwrap();
    scene.publish(&["a"]);
    let head = scene.store.head();
    let mut scene = scene.crash("boot 2", |file| fs::write(file("head"), flushed_witness).unwrap());
    assert_eq!((scene.store.head(), scene.read("a")), (head, (0, vec![1, 2])));

    scene.retention.sync = false;
    let mut scene = scene.restart();
    assert_eq!(scene.store.head(), head);
    scene.publish(&["a"]);
    scene.retention.sync = true;
    assert_ne!(scene.crash("boot 3", |_| ()).store.head().epoch, head.epoch, "what counts is how it was written");
}

#[test]
fn a_write_ahead_log_that_lost_commits_changes_the_epoch_once() {
    let scene = Scene::new(ROOMY);
    (0..20).for_each(|_| scene.publish(&["a"]));
    type Harm = fn(&dyn Fn(&str) -> PathBuf);
    let harms: [Harm; 4] = [
        |file| edit(file("sqlite-wal"), |bytes| bytes.truncate(bytes.len() / 2)),
        |file| edit(file("sqlite-wal"), |bytes| bytes[20_000..21_000].fill(7)),
        |file| fs::remove_file(file("sqlite-wal")).unwrap(),
        |file| ["sqlite-wal", "head"].iter().for_each(|extension| fs::remove_file(file(extension)).unwrap()),
    ];
    for harm in harms {
        let harmed = scene.crash(BOOT, harm);
        let head = harmed.store.head();
        assert!(head.epoch != scene.store.head().epoch && head.seq < 20, "{head}");
        assert_eq!(harmed.restart().store.head(), head);
    }
}

#[test]
fn a_file_found_damaged_at_start_is_set_aside() {
    let scene = Scene::new(ROOMY);
    assert!(scene.store.power_cut.is_none());
    scene.fill(50, 10_000);
    scene.store.close().unwrap();
    let harms: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes[..100].fill(0),
        |bytes| bytes[4096..40_960].fill(0),
        |bytes| bytes[300_000] ^= 1,
        |bytes| bytes.truncate(200_000),
        Vec::clear,
    ];
    for harm in harms {
        let harmed = scene.crash(BOOT, |file| edit(file("sqlite"), harm));
        assert_ne!(harmed.store.head().epoch, scene.store.head().epoch);
        assert!(harmed.file("sqlite.damaged").exists());
        assert!(harmed.store.power_cut.is_some(), "webhook endpoints are to be told");
        harmed.publish(&["a"]);
        assert_eq!(harmed.read("a"), (0, vec![1]));
    }
}

#[test]
fn damage_found_later_is_a_gap_in_the_same_epoch() {
    let harms: [fn(PathBuf); 2] =
        [|file| edit(file, |bytes| bytes[200_000..300_000].fill(0)), |file| fs::remove_file(file).unwrap()];
    for harm in harms {
        let scene = Scene::new(ROOMY);
        scene.fill(50, 10_000);
        let head = scene.store.head();
        scene.store.close().unwrap();
        harm(scene.file("sqlite"));
        assert_eq!(scene.read("a"), (50, vec![]));
        scene.publish(&["a"]);
        let scene = scene.restart();
        assert_eq!((scene.store.head(), scene.read("a")), (Cursor { seq: 51, ..head }, (50, vec![51])));
    }
}

#[test]
fn a_clock_that_was_a_day_ahead_does_not_stop_expiry() {
    let mut scene = Scene::new(RETENTION);
    scene.skew = Duration::from_secs(DAY);
    scene.publish(&["a"]);
    scene.skew = Duration::ZERO;
    scene.publish(&["a"]);
    for mut scene in [scene.restart(), scene] {
        scene.wait_until(11);
        assert_eq!(scene.read("a"), (2, vec![]));
    }
}

#[test]
fn new_channel_names_do_not_grow_the_file() {
    let mut scene = Scene::new(Retention { bytes: 10_000, ..RETENTION });
    let names: Vec<String> = (0..20_000).map(|n| format!("user-{n:0100}")).collect();
    names.chunks(100).for_each(|names| scene.publish(&names.iter().map(String::as_str).collect::<Vec<_>>()));
    scene.wait_until(1);
    scene.store.close().unwrap();
    assert!(fs::metadata(scene.file("sqlite")).unwrap().len() < 1 << 20);
    assert!(scene.read(&names[0]).0 >= 1, "a folded channel still has its gap");
    assert_eq!(scene.read(&names[19_999]).1, [20_000]);
}

#[test]
fn channels_count_toward_the_byte_budget_and_a_restart_keeps_what_fitted() {
    let mut scene = Scene::new(Retention { bytes: 2 << 20, ..RETENTION });
    let names: Vec<String> = (0..12_000).map(|n| format!("cache-{n}")).collect();
    names.chunks(100).for_each(|names| scene.publish(&names.iter().map(String::as_str).collect::<Vec<_>>()));
    scene.wait_until(1);
    let all: Vec<&str> = names.iter().map(String::as_str).collect();
    // The events alone are under 1 MiB.
    let page = scene.page(&all, 0, usize::MAX);
    let kept = page.events.len();
    assert!((4000..5000).contains(&kept), "{kept} were kept");
    assert_eq!(seqs(&page).last(), Some(&12_000));
    assert!(page.gaps.len() >= 12_000 - kept);
    assert_eq!([scene.cached("cache-5000"), scene.cached("cache-11999")], [None, Some(12_000)]);
    assert_eq!(seqs(&scene.restart().page(&all, 0, usize::MAX)), seqs(&page));
}

#[test]
fn most_commits_are_quick_and_those_never_checkpoint() {
    let scene = Scene::new(ROOMY);
    let batch = [Event::new(name("a"), "e", "x".repeat(4000)).into()];
    let size = |extension| fs::metadata(scene.file(extension)).unwrap().len();
    let mut quick = 0;
    for stamp in 0..3000 {
        let before = size("sqlite");
        if scene.store.append_quickly(&batch, stamp, scene.now).is_some() {
            assert_eq!(size("sqlite"), before);
            quick += 1;
        } else {
            scene.store.append(&batch, stamp, scene.now).unwrap();
        }
    }
    assert!(quick > 2900, "{quick} were quick");
    assert!(size("sqlite-wal") < 12 << 20 && size("sqlite") > 4 << 20);
    assert_eq!(scene.restart().read("a").1.len(), 3000);
}

#[test]
fn an_idle_app_gives_back_its_room_and_closes_its_file() {
    let mut scene = Scene::new(ROOMY);
    scene.fill(800, 10_000);
    [11, 22, 90].into_iter().for_each(|second| scene.wait_until(second));
    assert!(!scene.file("sqlite-wal").exists());
    assert!(fs::metadata(scene.file("sqlite")).unwrap().len() < 1 << 20);
    assert_eq!(scene.store.upkeep(scene.now), None, "it needs no timer");
    assert_eq!(scene.crash("boot 2", |_| ()).store.head(), scene.store.head());
}

#[test]
fn format_1_keeps_its_events_marks_floor_and_cache() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("history.sqlite");
    fs::write(&file, include_bytes!("../../../../tests/cluster/fixtures/format-1.sqlite")).unwrap();
    // What the fixture lacks: a cached event that has left the history, a relay's gap, a floor, and a crash.
    let additions = "
        INSERT INTO cache VALUES (5, 'cache-old', 1798233645990, 0, 'e', 'kept');
        INSERT INTO events VALUES (6, 'cache-gap', 1798233645990, 0, 'e', 'stale');
        INSERT INTO channels VALUES ('cache-old', 0, 5, 1798233645990), ('cache-gap', 1, 7, NULL);
        UPDATE state SET seq = 9, floor = 1, boot = 'boot 1'";
    rusqlite::Connection::open(&file).unwrap().execute_batch(additions).unwrap();
    let scene = Scene::open(dir, RETENTION, BOOT, Duration::from_secs(1_798_233_650));
    for scene in [scene.restart(), scene] {
        assert_eq!(scene.store.head().to_string(), "7e6494f0-9");
        let channels = ["a", "cache-b", "cache-gap", "unknown"];
        assert_eq!(channels.map(|c| scene.read(c)), [(1, vec![2, 3]), (0, vec![4]), (7, vec![6]), (1, vec![])]);
        assert_eq!(["cache-b", "cache-old", "cache-gap"].map(|c| scene.cached(c)), [Some(4), Some(5), None]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_event_is_kept_or_behind_a_trim_mark(steps in vec((0..12u8, 0..4usize), 1..80)) {
        let channels = ["a", "b", "cache-c", "cache-d"];
        let mut scene = Scene::new(Retention { bytes: 500, ..RETENTION });
        let mut published = [const { Vec::new() }; 4];
        let mut last = [None; 4];
        for (step, index) in steps {
            let seq = scene.store.head().seq + 1;
            match step {
                0 => scene = scene.restart(),
                1 | 2 => scene.wait_until(scene.now.as_secs() + 4 * index as u64),
                3 => {
                    scene.append(&[Stored::Gap(name(channels[index])).into()]);
                    published[index].push(seq);
                    last[index] = None;
                }
                _ => {
                    scene.publish(&[channels[index]]);
                    published[index].push(seq);
                    last[index] = Some(seq);
                }
            }
            prop_assert_eq!(scene.store.head().seq as usize, published.iter().map(Vec::len).sum::<usize>());
            for (channel, published) in channels.iter().zip(&published) {
                let (trimmed, kept) = scene.read(channel);
                prop_assert!(published.iter().all(|seq| *seq <= trimmed || kept.contains(seq)));
                prop_assert!(kept.len() <= 3 && kept.iter().all(|seq| published.contains(seq)));
            }
            prop_assert_eq!([scene.cached("cache-c"), scene.cached("cache-d")], [last[2], last[3]]);
        }
    }
}
