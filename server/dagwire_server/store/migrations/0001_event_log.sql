-- Run ids grow with time, so the primary key is also the order of listings.
CREATE TABLE runs (
    run_id     TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    labels     TEXT NOT NULL,  -- a JSON object
    status     INTEGER NOT NULL,  -- dagwire.v1.RunStatus
    node_count INTEGER NOT NULL,
    start_time INTEGER NOT NULL,  -- Unix microseconds, as are the other times
    end_time   INTEGER NOT NULL,
    wake_time  INTEGER
) WITHOUT ROWID;

-- Most runs complete (status 2), so those are found without an index, and cost none to write.
CREATE INDEX runs_by_status ON runs (status, run_id) WHERE status != 2;
CREATE INDEX runs_by_wake_time ON runs (wake_time) WHERE wake_time IS NOT NULL;

-- A run's first row has sequence 0 and holds its plan as JSON. The others hold an EventBatch.
CREATE TABLE log (
    position       INTEGER PRIMARY KEY,
    run_id         TEXT NOT NULL,
    first_sequence INTEGER NOT NULL,
    last_sequence  INTEGER NOT NULL,
    ends_run       INTEGER NOT NULL,
    body           BLOB NOT NULL
);
CREATE UNIQUE INDEX log_by_run ON log (run_id, last_sequence);

CREATE TABLE large_values (
    run_id   TEXT NOT NULL,
    value_id TEXT NOT NULL,
    body     BLOB NOT NULL,
    UNIQUE (run_id, value_id)
);

CREATE TABLE receipts (
    request_id  TEXT PRIMARY KEY,
    fingerprint BLOB NOT NULL,
    run_id      TEXT NOT NULL
) WITHOUT ROWID;
