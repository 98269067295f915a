-- The name of the token that saved it, which may not answer its runs' `not_submitter` questions.
ALTER TABLE schedules ADD COLUMN author TEXT NOT NULL DEFAULT '';

-- The format of the run's log. The index is empty once every run has been upgraded.
ALTER TABLE runs ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
CREATE INDEX runs_outdated ON runs (format, run_id) WHERE format < 2;

-- The open waits that are looked for from outside their runs.
CREATE TABLE waits (
    run_id  TEXT NOT NULL,
    node_id TEXT NOT NULL,
    kind    INTEGER NOT NULL,  -- dagwire.v1.WaitKind
    key     TEXT NOT NULL,
    due     INTEGER NOT NULL,  -- 0 is never
    event   BLOB NOT NULL,  -- the WorkflowEvent that began it
    UNIQUE (run_id, node_id)
);
CREATE INDEX waits_by_kind ON waits (kind, run_id, node_id);

-- Every approval waits for a person (kind 3). Its run's upgrade fills in the key and the time.
INSERT INTO waits (run_id, node_id, kind, key, due, event)
SELECT run_id, node_id, 3, '', 0, event FROM approvals;
DROP TABLE approvals;

ALTER TABLE gates RENAME TO limit_keys;
ALTER TABLE receipts RENAME TO idempotency;

-- A blob's row comes before its bytes and goes after them, so a crash leaves no bytes unaccounted for.
CREATE TABLE blobs (
    blob_id  TEXT PRIMARY KEY,
    location TEXT NOT NULL,  -- a folder, an s3:// URL, or '' for blob_chunks
    size     INTEGER  -- NULL while it is being written or deleted
) WITHOUT ROWID;
CREATE INDEX blobs_by_location ON blobs (location) WHERE location != '';

CREATE TABLE blob_chunks (
    blob_id TEXT NOT NULL,
    number  INTEGER NOT NULL,
    body    BLOB NOT NULL,
    UNIQUE (blob_id, number)
);

-- What keeps each blob. sql/blob_references.py lists the kinds of owner.
CREATE TABLE blob_references (
    owner    TEXT NOT NULL,
    blob_id  TEXT NOT NULL,
    value_id TEXT NOT NULL DEFAULT '',  -- the run's large value that it is, or 'given'
    expiry   INTEGER,  -- NULL while the owner exists
    PRIMARY KEY (owner, blob_id)
) WITHOUT ROWID;
CREATE INDEX blob_references_by_blob ON blob_references (blob_id, expiry);
CREATE INDEX blob_references_by_value ON blob_references (owner, value_id) WHERE value_id != '';
CREATE INDEX blob_references_by_expiry ON blob_references (expiry) WHERE expiry IS NOT NULL;

-- The latest snapshot of a run's state, which only saves reading its log.
CREATE TABLE checkpoints (
    run_id TEXT PRIMARY KEY,
    body   BLOB NOT NULL
);

-- The deleted runs that still have rows in other tables.
CREATE TABLE deleted_runs (run_id TEXT PRIMARY KEY) WITHOUT ROWID;
