//! Which events an app's history holds, and the retention rules that drop them. No IO and no clock.
//! The Redis scripts keep the same rules.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    time::Duration,
};

use tabwire_protocol::channel::ChannelName;

use crate::{
    config::Retention,
    log::{CACHE_TIME, FREE_CHANNELS},
    model::Stored,
};

/// The most entries that one call expires, so that a publish never waits long behind it.
const EXPIRY_BATCH: usize = 2000;
/// The memory that a channel takes here, with events or without. An event's own entry is covered by its size, since
/// its data is on the disk.
const CHANNEL_BYTES: u64 = 352;
/// Roughly what the trim mark of a channel without events takes in the file.
const MARK_ROW_BYTES: u64 = 64;

pub struct Index {
    retention: Retention,
    head: u64,
    /// The trim mark of every channel that has none of its own.
    floor: u64,
    history: Shelf,
    cache: Shelf,
    // A hash table would double, for a while beside its old self, where a tree grows with what it holds.
    cached: BTreeMap<ChannelName, u64>,
    channels: BTreeMap<ChannelName, Channel>,
    /// The channels without events, by the time and the order in which they lost their last one.
    empty: BTreeMap<(Duration, u64), ChannelName>,
    emptied: u64,
    dropped: Dropped,
}

/// What has left the index and is still in the file.
#[derive(Default)]
pub struct Dropped {
    pub seqs: Vec<u64>,
    pub bytes: u64,
    /// The channels whose trim mark has moved or gone.
    pub marks: HashSet<ChannelName>,
}

struct Channel {
    seqs: VecDeque<u64>,
    /// The highest seq that it has lost.
    trimmed: u64,
    /// Its key in [`Index::empty`].
    empty: Option<(Duration, u64)>,
}

#[derive(Clone)]
struct Kept {
    channel: ChannelName,
    at: Duration,
    size: u64,
}

/// Events by seq, and their total size.
#[derive(Default)]
struct Shelf {
    events: BTreeMap<u64, Kept>,
    bytes: u64,
}

impl Shelf {
    fn insert(&mut self, seq: u64, kept: Kept) {
        self.bytes += kept.size;
        self.events.insert(seq, kept);
    }

    fn remove(&mut self, seq: u64) -> Option<Kept> {
        self.events.remove(&seq).inspect(|kept| self.bytes -= kept.size)
    }

    fn oldest(&self) -> Option<u64> {
        self.events.first_key_value().map(|(seq, _)| *seq)
    }

    /// The oldest event, and when it will have reached an age.
    fn next_expiry(&self, age: Duration) -> Option<(u64, Duration)> {
        self.events.first_key_value().map(|(seq, kept)| (*seq, kept.at + age))
    }
}

impl Index {
    /// Holds no event. Everything up to `floor` counts as lost.
    pub fn new(retention: Retention, head: u64, floor: u64) -> Self {
        Self {
            retention,
            head,
            floor,
            history: Shelf::default(),
            cache: Shelf::default(),
            cached: BTreeMap::new(),
            channels: BTreeMap::new(),
            empty: BTreeMap::new(),
            emptied: 0,
            dropped: Dropped::default(),
        }
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// The channel has lost nothing after this seq.
    pub fn trimmed(&self, name: &ChannelName) -> u64 {
        self.mark(name).unwrap_or(self.floor)
    }

    /// The channel's own trim mark.
    pub fn mark(&self, name: &ChannelName) -> Option<u64> {
        self.channels.get(name).map(|channel| channel.trimmed)
    }

    pub fn marks(&self) -> impl Iterator<Item = (&ChannelName, u64)> {
        self.channels.iter().map(|(name, channel)| (name, channel.trimmed))
    }

    /// The seqs of the channel's events after one, oldest first.
    pub fn events_after(&self, name: &ChannelName, after: u64) -> impl Iterator<Item = u64> {
        let seqs = self.channels.get(name).map(|channel| &channel.seqs);
        seqs.into_iter().flat_map(move |seqs| seqs.range(seqs.partition_point(|seq| *seq <= after)..).copied())
    }

    pub fn size_of(&self, seq: u64) -> u64 {
        self.history.events.get(&seq).map_or(0, |kept| kept.size)
    }

    /// The seq of the channel's cached event, and how much longer it is kept.
    pub fn cached(&self, name: &ChannelName, now: Duration) -> Option<(u64, Duration)> {
        let seq = *self.cached.get(name)?;
        Some((seq, (self.cache.events[&seq].at + CACHE_TIME).checked_sub(now)?))
    }

    /// The rows that the file must keep, in order.
    pub fn live_seqs(&self) -> Vec<u64> {
        let mut seqs: Vec<u64> = self.history.events.keys().chain(self.cache.events.keys()).copied().collect();
        seqs.sort_unstable();
        seqs.dedup();
        seqs
    }

    /// Roughly the least room that a file needs for what is indexed.
    pub fn live_bytes(&self) -> u64 {
        self.history.bytes + self.cache.bytes + self.empty.len() as u64 * MARK_ROW_BYTES
    }

    pub fn dropped(&self) -> &Dropped {
        &self.dropped
    }

    /// The file has deleted what was dropped.
    pub fn swept(&mut self) {
        self.dropped = Dropped::default();
    }

    /// Gives a channel the mark that the file has for it. Comes before its events.
    pub fn restore_mark(&mut self, name: ChannelName, trimmed: u64, now: Duration) {
        self.channels.insert(name.clone(), Channel { seqs: VecDeque::new(), trimmed, empty: None });
        self.note_if_empty(&name, now);
    }

    /// Seqs must rise from call to call.
    pub fn append(&mut self, seq: u64, stored: &Stored, now: Duration) {
        self.head = self.head.max(seq);
        let size = stored.size() as u64;
        match stored {
            Stored::Event(event) => self.append_event(seq, &event.channel, size, now),
            Stored::Gap(name) => self.append_gap(seq, name, size, now),
        }
        self.enforce_budget(now);
    }

    /// Drops a batch of what has grown too old.
    pub fn expire(&mut self, now: Duration) {
        for _ in 0..EXPIRY_BATCH {
            let due = |(seq, at)| (at <= now).then_some(seq);
            if let Some(seq) = self.history.next_expiry(self.max_age()).and_then(due) {
                self.trim(seq, now);
            } else if let Some(seq) = self.cache.next_expiry(CACHE_TIME).and_then(due) {
                self.uncache(seq);
            } else if self.next_fold().is_some_and(|at| at <= now) {
                self.fold();
            } else {
                break;
            }
        }
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        let events = [self.history.next_expiry(self.max_age()), self.cache.next_expiry(CACHE_TIME)];
        events.into_iter().flatten().map(|(_, at)| at).chain(self.next_fold()).min()
    }

    /// Drops the oldest until events and channels together fit in `history.bytes`, and likewise what is cached.
    fn enforce_budget(&mut self, now: Duration) {
        let budget = self.retention.bytes;
        // Empty channels can take a quarter of the budget from events.
        let most_empty = FREE_CHANNELS.max(budget / 4 / CHANNEL_BYTES) as usize;
        while self.history.bytes + channel_bytes(self.channels.len()) > budget {
            match self.history.oldest() {
                Some(oldest) if self.empty.len() <= most_empty => self.trim(oldest, now),
                _ => self.fold(),
            }
        }
        while self.cache.bytes + channel_bytes(self.cached.len()) > budget
            && let Some(oldest) = self.cache.oldest()
        {
            self.uncache(oldest);
        }
    }

    fn append_event(&mut self, seq: u64, name: &ChannelName, size: u64, now: Duration) {
        let max_events = self.retention.events as usize;
        let (name, channel) = self.channel(name);
        channel.seqs.push_back(seq);
        let surplus = (channel.seqs.len() > max_events).then(|| channel.seqs[0]);
        if let Some(key) = channel.empty.take() {
            self.empty.remove(&key);
        }
        let kept = Kept { channel: name, at: now, size };
        if kept.channel.is_cached() {
            self.clear_cache(&kept.channel);
            self.cached.insert(kept.channel.clone(), seq);
            self.cache.insert(seq, kept.clone());
        }
        self.history.insert(seq, kept);
        if let Some(oldest) = surplus {
            self.trim(oldest, now);
        }
    }

    /// A gap keeps its row as long as the events before it, so that a restart does not cache one of them again.
    fn append_gap(&mut self, seq: u64, name: &ChannelName, size: u64, now: Duration) {
        let (name, channel) = self.channel(name);
        channel.trimmed = channel.trimmed.max(seq);
        self.clear_cache(&name);
        self.note_if_empty(&name, now);
        self.history.insert(seq, Kept { channel: name, at: now, size });
    }

    /// Finds or adds a channel. The name that it returns is the one copy that all its entries share.
    fn channel(&mut self, name: &ChannelName) -> (ChannelName, &mut Channel) {
        let entry = self.channels.entry(name.clone());
        (entry.key().clone(), entry.or_insert(Channel { seqs: VecDeque::new(), trimmed: self.floor, empty: None }))
    }

    /// Takes a gap, or a channel's oldest event, out of the history.
    fn trim(&mut self, seq: u64, now: Duration) {
        let Some(Kept { channel: name, size, .. }) = self.history.remove(seq) else { return };
        if let Some(channel) = self.channels.get_mut(&name) {
            channel.trimmed = channel.trimmed.max(seq);
            channel.seqs.pop_front_if(|oldest| *oldest == seq);
            if channel.seqs.len() * 4 < channel.seqs.capacity() {
                channel.seqs.shrink_to_fit();
            }
            self.note_if_empty(&name, now);
        }
        self.dropped.marks.insert(name);
        if !self.cache.events.contains_key(&seq) {
            self.drop_row(seq, size);
        }
    }

    fn clear_cache(&mut self, name: &ChannelName) {
        if let Some(seq) = self.cached.get(name) {
            self.uncache(*seq);
        }
    }

    fn uncache(&mut self, seq: u64) {
        let Some(Kept { channel, size, .. }) = self.cache.remove(seq) else { return };
        self.cached.remove(&channel);
        if !self.history.events.contains_key(&seq) {
            self.drop_row(seq, size);
        }
    }

    fn drop_row(&mut self, seq: u64, size: u64) {
        self.dropped.seqs.push(seq);
        self.dropped.bytes += size;
    }

    fn note_if_empty(&mut self, name: &ChannelName, now: Duration) {
        let Some(channel) = self.channels.get_mut(name).filter(|channel| channel.seqs.is_empty()) else { return };
        self.emptied += 1;
        if let Some(earlier) = channel.empty.replace((now, self.emptied)) {
            self.empty.remove(&earlier);
        }
        self.empty.insert((now, self.emptied), name.clone());
    }

    /// An empty channel keeps its own mark for another `history.seconds`, so the floor stays behind live cursors.
    fn next_fold(&self) -> Option<Duration> {
        self.empty.first_key_value().map(|((since, _), _)| *since + self.max_age())
    }

    /// Forgets the channel that has been empty longest. The floor rises to its mark, so its loss is not forgotten.
    fn fold(&mut self) {
        let Some((_, name)) = self.empty.pop_first() else { return };
        self.floor = self.floor.max(self.trimmed(&name));
        self.channels.remove(&name);
        self.dropped.marks.insert(name);
    }

    fn max_age(&self) -> Duration {
        Duration::from_secs(self.retention.seconds.into())
    }
}

fn channel_bytes(channels: usize) -> u64 {
    (channels as u64).saturating_sub(FREE_CHANNELS) * CHANNEL_BYTES
}
