-- One app's history, format 1 (PRAGMA user_version). Times are milliseconds since 1970.

CREATE TABLE state (
    epoch       INTEGER NOT NULL,
    seq         INTEGER NOT NULL, -- the last one given out
    floor       INTEGER NOT NULL, -- stands for `trimmed` of every channel that has no row
    bytes       INTEGER NOT NULL, -- the sum of events.size
    cache_bytes INTEGER NOT NULL, -- the sum of cache.size
    boot        TEXT              -- the machine's boot id while the file is open, and NULL after a clean close
);

CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    at      INTEGER NOT NULL,
    size    INTEGER NOT NULL,
    name    TEXT NOT NULL,
    data    TEXT NOT NULL
);
CREATE INDEX events_by_channel ON events (channel, seq);

CREATE TABLE channels (
    name       TEXT PRIMARY KEY,
    events     INTEGER NOT NULL,
    trimmed    INTEGER NOT NULL, -- the highest seq that the channel has lost
    idle_since INTEGER           -- when its last event went; NULL while it has any
) WITHOUT ROWID;
CREATE INDEX idle_channels ON channels (idle_since) WHERE idle_since IS NOT NULL;

CREATE TABLE cache (
    seq     INTEGER PRIMARY KEY,
    channel TEXT NOT NULL UNIQUE,
    at      INTEGER NOT NULL,
    size    INTEGER NOT NULL,
    name    TEXT NOT NULL,
    data    TEXT NOT NULL
);
