use tempfile::TempDir;

use super::{store::Store, *};
use crate::{config::Retention, log::CACHE_TIME, model::Event};

const RETENTION: Retention = Retention { events: 3, seconds: 10, bytes: 1 << 20 };

struct Scene {
    dir: TempDir,
    store: Store,
    epoch: u32,
}

impl Scene {
    fn new(retention: Retention) -> Self {
        let dir = TempDir::new().unwrap();
        let (store, head) = Store::open(&dir.path().join("history"), retention, "boot 1").unwrap();
        Self { dir, store, epoch: head.epoch }
    }

    fn publish(&mut self, second: u64, channels: &[&str]) {
        let events: Vec<_> =
            channels.iter().map(|name| Stored::Event(Event::new(name.parse().unwrap(), "e", "x"))).collect();
        self.store.append(events.iter(), Duration::from_secs(second)).unwrap();
    }

    fn expire(&mut self, second: u64) {
        self.store.expire(Duration::from_secs(second)).unwrap();
    }

    /// The channel's trim mark and retained seqs.
    fn read(&self, channel: &str) -> (u64, Vec<u64>) {
        let range = Range { channels: vec![channel.parse().unwrap()], after: 0, until: 1000, bytes: usize::MAX };
        let slice = self.store.read(&range).unwrap().remove(0);
        (slice.trimmed, slice.events.iter().map(|(seq, _)| *seq).collect())
    }

    fn cached(&self, channel: &str, second: u64) -> Option<u64> {
        self.store.cached(&channel.parse().unwrap(), Duration::from_secs(second)).unwrap().map(|cached| cached.seq)
    }
}

#[test]
fn a_busy_channel_trims_only_itself() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(0, &["quiet", "busy", "busy", "busy", "busy", "busy"]);
    assert_eq!(scene.read("busy"), (3, vec![4, 5, 6]));
    assert_eq!(scene.read("quiet"), (0, vec![1]));
}

#[test]
fn the_byte_budget_drops_the_oldest_event_of_any_channel() {
    let size = Event::new("a".parse().unwrap(), "e", "x").size() as u64;
    let mut scene = Scene::new(Retention { bytes: 2 * size, ..RETENTION });
    scene.publish(0, &["a", "b", "c"]);
    assert_eq!([scene.read("a"), scene.read("b")], [(1, vec![]), (0, vec![2])]);
}

#[test]
fn an_expired_channel_keeps_its_mark_and_later_folds_into_the_floor() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(0, &["a", "a"]);
    scene.expire(9);
    assert_eq!(scene.read("a"), (0, vec![1, 2]));
    scene.expire(10);
    assert_eq!([scene.read("a"), scene.read("other")], [(2, vec![]), (0, vec![])]);
    scene.expire(20);
    assert_eq!([scene.read("a"), scene.read("other")], [(2, vec![]), (2, vec![])]);
    scene.publish(21, &["a"]);
    assert_eq!(scene.read("a"), (2, vec![3]), "the channel's loss is not forgotten when it wakes");
}

#[test]
fn a_cached_event_outlives_the_history_for_half_an_hour() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(0, &["cache-a", "cache-a", "plain"]);
    scene.expire(1799);
    assert_eq!([scene.cached("cache-a", 1799), scene.cached("plain", 0)], [Some(2), None]);
    assert_eq!(scene.cached("cache-a", 1801), None);
    scene.expire(1801);
    assert_eq!(scene.cached("cache-a", 0), None, "the row is gone, not merely hidden");
}

#[test]
fn a_gap_marks_the_channel_and_clears_its_cache() {
    let mut scene = Scene::new(RETENTION);
    scene.publish(0, &["cache-a"]);
    scene.store.append([Stored::Gap("cache-a".parse().unwrap())].iter(), Duration::ZERO).unwrap();
    assert_eq!((scene.read("cache-a"), scene.cached("cache-a", 0)), ((2, vec![1]), None));
    scene.expire(10);
    assert_eq!(scene.read("cache-a"), (2, vec![]), "an older event's expiry does not lower the mark");
}

#[test]
fn only_a_crash_of_the_machine_changes_the_epoch() {
    for (is_closed, boot, is_kept) in [(true, "boot 2", true), (false, "boot 1", true), (false, "boot 2", false)] {
        let mut scene = Scene::new(RETENTION);
        scene.publish(0, &["a"]);
        if is_closed {
            scene.store.close().unwrap();
        } else {
            drop(scene.store);
        }
        let (_, head) = Store::open(&scene.dir.path().join("history"), RETENTION, boot).unwrap();
        assert_eq!((head.epoch == scene.epoch, head.seq), (is_kept, 1), "closed: {is_closed}, {boot}");
    }
}
