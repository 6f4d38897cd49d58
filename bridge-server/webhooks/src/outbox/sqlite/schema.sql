-- Format 1, as PRAGMA user_version records. Times are Unix milliseconds.

CREATE TABLE endpoints (
    id         TEXT PRIMARY KEY,
    app        TEXT NOT NULL,
    revision   INTEGER NOT NULL,
    definition TEXT NOT NULL,              -- JSON
    health     TEXT,                       -- JSON
    backlog    INTEGER NOT NULL DEFAULT 0,
    dropped    INTEGER NOT NULL DEFAULT 0,
    logged     INTEGER NOT NULL DEFAULT 0, -- the position of its last attempt
    open_batch TEXT                        -- the delivery that still takes events
) STRICT;

CREATE TABLE deliveries (
    endpoint TEXT NOT NULL REFERENCES endpoints ON DELETE CASCADE,
    id       TEXT NOT NULL,
    state    TEXT NOT NULL CHECK (state IN ('pending', 'delivered', 'failed')),
    time     INTEGER NOT NULL, -- when it is due, or when it finished
    attempts INTEGER NOT NULL,
    size     INTEGER NOT NULL, -- how many events
    events   TEXT NOT NULL,    -- JSON, one event to a line
    PRIMARY KEY (endpoint, id)
) STRICT;
CREATE INDEX deliveries_by_time ON deliveries (endpoint, state, time, id);

-- Who is present (due is null) or has just departed.
CREATE TABLE occupants (
    endpoint TEXT NOT NULL REFERENCES endpoints ON DELETE CASCADE,
    subject  TEXT NOT NULL,
    due      INTEGER,
    id       TEXT,
    batched  INTEGER,
    event    TEXT,
    PRIMARY KEY (endpoint, subject)
) STRICT;
CREATE INDEX departures_by_due ON occupants (endpoint, due, subject) WHERE due IS NOT NULL;

CREATE TABLE attempts (
    endpoint TEXT NOT NULL REFERENCES endpoints ON DELETE CASCADE,
    position INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    attempt  TEXT NOT NULL, -- JSON
    PRIMARY KEY (endpoint, position)
) STRICT;
CREATE INDEX attempts_by_time ON attempts (endpoint, time);
