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
