-- The tables of format 2 that an upgrade from format 1 passes through.

CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    size     INTEGER NOT NULL, -- how many events
    events   TEXT NOT NULL     -- JSON
) STRICT;

CREATE TABLE queues (
    id         TEXT PRIMARY KEY,
    revision   INTEGER,
    definition TEXT,                       -- the endpoint, in JSON; null for a push service
    health     TEXT,                       -- JSON
    backlog    INTEGER NOT NULL DEFAULT 0,
    published  INTEGER NOT NULL DEFAULT 0, -- the part of the backlog that the app published
    dropped    INTEGER NOT NULL DEFAULT 0,
    open_batch TEXT                        -- the delivery that still takes events
) STRICT;

CREATE TABLE deliveries (
    queue     TEXT NOT NULL REFERENCES queues ON DELETE CASCADE,
    id        TEXT NOT NULL,
    -- IN would build a temporary table for every row that is written.
    state     TEXT NOT NULL CHECK (state = 'pending' OR state = 'delivered' OR state = 'failed'),
    time      INTEGER NOT NULL, -- when it is due, or when it finished
    attempts  INTEGER NOT NULL,
    size      INTEGER NOT NULL, -- how many events
    published INTEGER NOT NULL, -- whether it counts in queues.published while it is pending
    events    TEXT NOT NULL,    -- JSON, one event to a line
    PRIMARY KEY (queue, id)
) STRICT;
CREATE INDEX deliveries_by_time ON deliveries (queue, state, time, id);

-- Who is present (due is null) or has just departed.
CREATE TABLE occupants (
    queue   TEXT NOT NULL REFERENCES queues ON DELETE CASCADE,
    subject TEXT NOT NULL,
    due     INTEGER,
    id      TEXT,
    batched INTEGER,
    event   TEXT,
    PRIMARY KEY (queue, subject)
) STRICT;
CREATE INDEX departures_by_due ON occupants (queue, due, subject) WHERE due IS NOT NULL;

CREATE TABLE attempts (
    log      TEXT NOT NULL,
    position INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    attempt  TEXT NOT NULL, -- JSON
    PRIMARY KEY (log, position)
) STRICT, WITHOUT ROWID;
