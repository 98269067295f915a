-- Run ids grow with time, so the primary key is also the order of listings.
CREATE TABLE runs (
    run_id     TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    labels     TEXT NOT NULL,  -- a JSON object, with a line for each label
    status     INTEGER NOT NULL,  -- dagwire.v1.RunStatus
    node_count INTEGER NOT NULL,
    start_time INTEGER NOT NULL,  -- Unix microseconds, as are the other times
    end_time   INTEGER NOT NULL,
    wake_time  INTEGER
) WITHOUT ROWID;

-- Most runs complete (status 2), so those are found without an index, and cost none to write.
CREATE INDEX runs_by_status ON runs (status, run_id) WHERE status != 2;
CREATE INDEX runs_by_wake_time ON runs (wake_time) WHERE wake_time IS NOT NULL;

-- A row for each run's name and each of its labels, as a hash.
CREATE TABLE tags (
    tag    INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (tag, run_id)
) WITHOUT ROWID;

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
    subject     TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX receipts_by_subject ON receipts (subject);

-- The open requests, each as its WorkflowEvent.
CREATE TABLE approvals (
    run_id  TEXT NOT NULL,
    node_id TEXT NOT NULL,
    event   BLOB NOT NULL,
    UNIQUE (run_id, node_id)
);

-- Who may answer each of them; '' stands for anyone.
CREATE TABLE approvers (
    approver TEXT NOT NULL,
    run_id   TEXT NOT NULL,
    node_id  TEXT NOT NULL,
    PRIMARY KEY (run_id, node_id, approver)
) WITHOUT ROWID;
CREATE INDEX approvers_by_name ON approvers (approver, run_id, node_id);

-- A deleted version keeps its row, without a document, so that its number is never used again.
CREATE TABLE templates (
    name     TEXT NOT NULL,
    version  INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    document TEXT,
    UNIQUE (name, version)
);

CREATE TABLE schedules (
    name          TEXT PRIMARY KEY,
    template      TEXT NOT NULL,
    version       INTEGER NOT NULL,  -- 0 is the latest
    cron          TEXT NOT NULL,
    time_zone     TEXT NOT NULL,
    allow_overlap INTEGER NOT NULL,
    next_time     INTEGER NOT NULL,  -- 0 is never
    last_run_id   TEXT NOT NULL,
    last_problem  TEXT NOT NULL,
    input_json    TEXT NOT NULL
);
CREATE INDEX schedules_by_time ON schedules (next_time) WHERE next_time > 0;

-- The highest log positions that are gone: none is used again, and no cursor skips one unawares.
CREATE TABLE deletions (
    highest         INTEGER NOT NULL,
    highest_expired INTEGER NOT NULL
);
INSERT INTO deletions VALUES (0, 0);

-- The key is a hash of a node's type and its filled-in params.
CREATE TABLE cache (
    key      BLOB PRIMARY KEY,
    time     INTEGER NOT NULL,
    expiry   INTEGER NOT NULL,
    output   BLOB NOT NULL,
    metadata BLOB NOT NULL
);
CREATE INDEX cache_by_expiry ON cache (expiry);

-- What workers have said of their types, each as a ServedType.
CREATE TABLE node_types (
    name       TEXT PRIMARY KEY,
    definition BLOB NOT NULL
);

-- The nodes that hold a concurrency key. Keys are hashed.
CREATE TABLE holders (
    run_id  TEXT NOT NULL,
    node_id TEXT NOT NULL,
    key     BLOB NOT NULL,
    PRIMARY KEY (run_id, node_id)
) WITHOUT ROWID;
CREATE INDEX holders_by_key ON holders (key);

-- When each rate key next lets a node start. A row whose time has passed means nothing.
CREATE TABLE gates (
    key       BLOB PRIMARY KEY,
    last_time INTEGER NOT NULL,
    next_time INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX gates_by_time ON gates (next_time);

-- Only the default namespace's file uses these two.
CREATE TABLE namespaces (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE tokens (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    roles     INTEGER NOT NULL,  -- bit n is the dagwire.v1.Role of that number
    hash      BLOB NOT NULL UNIQUE,
    time      INTEGER NOT NULL,
    PRIMARY KEY (namespace, name)
);
