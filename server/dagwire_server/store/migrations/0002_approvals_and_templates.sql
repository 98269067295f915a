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

ALTER TABLE receipts RENAME COLUMN run_id TO subject;
CREATE INDEX receipts_by_subject ON receipts (subject);
