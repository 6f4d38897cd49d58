-- One app's history, format 3 (PRAGMA user_version).
-- A publish appends to `events` and touches no index: the indexes are in memory, rebuilt from these rows at start.

CREATE TABLE state (
    epoch  INTEGER NOT NULL,
    seq    INTEGER NOT NULL, -- no row that was deleted had a higher one
    floor  INTEGER NOT NULL, -- stands for `trimmed` of every channel that has no row in `marks`
    boot   TEXT,             -- the machine's boot id while the file is open for writing, and NULL after a clean close
    probe  BLOB,             -- filled and emptied to find out whether a full disk has room again
    synced INTEGER NOT NULL DEFAULT 0 -- whether each commit was flushed to the disk since it was last opened
);

-- The history and the cached events. A row outlives both until the next sweep.
CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    stamp    INTEGER NOT NULL, -- microseconds since 1970
    channel  TEXT NOT NULL,
    name     TEXT NOT NULL,    -- empty for a gap
    data     TEXT NOT NULL,
    excluded TEXT NOT NULL,    -- the socket id that does not receive it, or empty
    checksum INTEGER NOT NULL  -- CRC-32 of the other columns
);

CREATE TABLE marks (
    channel TEXT PRIMARY KEY,
    trimmed INTEGER NOT NULL -- the highest seq that the channel has lost
) WITHOUT ROWID;

CREATE TABLE idempotency_keys (
    seq    INTEGER PRIMARY KEY,
    stamp  INTEGER NOT NULL,
    key    BLOB NOT NULL,
    digest BLOB NOT NULL -- of the event's name and data
);
