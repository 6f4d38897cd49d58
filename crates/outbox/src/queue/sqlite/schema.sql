-- One app's outbox. Format 3, as PRAGMA user_version records. Times are Unix milliseconds.
-- An upgrade from format 2 runs this too, and keeps the tables that are marked IF NOT EXISTS.

-- Entries that are in no queue yet. A publish waits only for this one row.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    entries  TEXT NOT NULL -- JSON
) STRICT;

-- Each event is here once, for as long as a delivery or a departure holds it.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    bytes   INTEGER NOT NULL,
    holders INTEGER NOT NULL
) STRICT;
-- Apart, so that a change of holders does not write the text again.
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL) STRICT;

CREATE TABLE queues (
    id         TEXT PRIMARY KEY,
    revision   INTEGER,
    state      TEXT NOT NULL DEFAULT '{}', -- JSON: its counts, its open batch, its health and what it has missed
    definition TEXT                        -- the endpoint, in JSON; null for a push service
) STRICT;

CREATE TABLE deliveries (
    queue     TEXT NOT NULL,
    id        TEXT NOT NULL,
    state     TEXT NOT NULL,    -- pending, delivered or failed
    time      INTEGER NOT NULL, -- when it is due, or when it finished
    attempts  INTEGER NOT NULL,
    published INTEGER NOT NULL, -- whether it counts among the app's own events while it is pending
    bytes     INTEGER NOT NULL, -- what it counts for in its queue
    events    TEXT NOT NULL,    -- their ids, with spaces between
    note      TEXT,
    PRIMARY KEY (queue, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX pending_and_finished ON deliveries (queue, state, time, id);

-- Who is present (due is null) or has just departed.
CREATE TABLE occupants (
    queue     TEXT NOT NULL,
    subject   TEXT NOT NULL,
    due       INTEGER,
    departure TEXT, -- JSON; null if none is to be sent
    PRIMARY KEY (queue, subject)
) STRICT;
CREATE INDEX departures ON occupants (queue, due, subject) WHERE due IS NOT NULL;

-- The recent publishes that may be recorded a second time.
CREATE TABLE IF NOT EXISTS recorded (sequence INTEGER PRIMARY KEY) STRICT;

CREATE TABLE IF NOT EXISTS attempts (
    log      TEXT NOT NULL,
    position INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    attempt  TEXT NOT NULL, -- JSON
    PRIMARY KEY (log, position)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS devices (
    id         TEXT PRIMARY KEY,
    definition TEXT NOT NULL, -- JSON
    interests  TEXT NOT NULL  -- JSON
) STRICT;

CREATE TABLE IF NOT EXISTS members (
    audience TEXT NOT NULL,
    device   TEXT NOT NULL,
    PRIMARY KEY (audience, device)
) STRICT, WITHOUT ROWID;

-- The counts that limit devices, and the bytes of the outbox and of each log.
CREATE TABLE IF NOT EXISTS tallies (name TEXT PRIMARY KEY, count INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
