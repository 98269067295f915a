-- A replica of format 1 must not append to a run that has been upgraded. It loses its lease here,
-- and cannot take another, because it gives no value for the new column.
ALTER TABLE leases ADD COLUMN format bigint;
DELETE FROM leases;
ALTER TABLE leases ALTER format SET NOT NULL;

-- A lease now lasts as long as its server's row, so a server has one heartbeat for all namespaces.
ALTER TABLE leases DROP duration, DROP renewed, DROP steady, ADD server bigint NOT NULL;

-- Only the default namespace's schema uses these two, and `recovery`.
CREATE TABLE servers (
    server   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    duration interval NOT NULL,
    renewed  timestamptz NOT NULL DEFAULT clock_timestamp(),
    steady   timestamptz NOT NULL DEFAULT '-infinity',  -- its last heartbeat that came late
    polls    boolean NOT NULL  -- it is behind a pooler, and so gets its hints from the next table
);
CREATE UNLOGGED TABLE hints (
    server  bigint NOT NULL,
    payload text NOT NULL
);
CREATE INDEX hints_by_server ON hints (server);

-- The name of the token that saved it, which may not answer its runs' `not_submitter` questions.
ALTER TABLE schedules ADD COLUMN author text NOT NULL DEFAULT '';

-- `format` is now that of the run's log. The index is empty once every run has been upgraded.
ALTER TABLE runs ALTER format DROP DEFAULT;
CREATE INDEX runs_outdated ON runs (format, run_id) WHERE format < 2;

-- The open waits that are looked for from outside their runs. An append may delete a row and add
-- it again in one statement, in no certain order, so the table has no unique key.
CREATE TABLE waits (
    run_id  text COLLATE "C" NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    kind    bigint NOT NULL,  -- dagwire.v1.WaitKind
    key     text COLLATE "C" NOT NULL,
    due     bigint NOT NULL,  -- 0 is never
    event   bytea NOT NULL  -- the WorkflowEvent that began it
);
CREATE INDEX waits_by_node ON waits (run_id, node_id);
CREATE INDEX waits_by_kind ON waits (kind, run_id, node_id);

-- Every approval waits for a person (kind 3). Its run's upgrade fills in the key and the time.
INSERT INTO waits (run_id, node_id, kind, key, due, event)
SELECT run_id, node_id, 3, '', 0, event FROM approvals;
DROP TABLE approvals;

-- The last position given out. Each append takes a block: see positions.py.
CREATE SEQUENCE positions INCREMENT 65536 MINVALUE 0;
SELECT setval('positions', position) FROM head;
DROP TABLE head;

ALTER TABLE gates RENAME TO limit_keys;
ALTER TABLE letters RENAME TO peer_messages;
ALTER TABLE receipts RENAME TO idempotency;

-- A blob's row comes before its bytes and goes after them, so a crash leaves no bytes unaccounted for.
CREATE TABLE blobs (
    blob_id  text COLLATE "C" PRIMARY KEY,
    location text COLLATE "C" NOT NULL,  -- a folder, an s3:// URL, or '' for blob_chunks
    size     bigint  -- NULL while it is being written or deleted
);
CREATE INDEX blobs_by_location ON blobs (location) WHERE location != '';

CREATE TABLE blob_chunks (
    blob_id text COLLATE "C",
    number  bigint,
    body    bytea NOT NULL,
    PRIMARY KEY (blob_id, number)
);
-- Most large files are compressed already.
ALTER TABLE blob_chunks ALTER body SET STORAGE EXTERNAL;

-- What keeps each blob. sql/blob_references.py lists the kinds of owner.
CREATE TABLE blob_references (
    owner    text COLLATE "C",
    blob_id  text COLLATE "C",
    value_id text COLLATE "C" NOT NULL DEFAULT '',  -- the run's large value that it is, or 'given'
    expiry   bigint,  -- NULL while the owner exists
    PRIMARY KEY (owner, blob_id)
);
CREATE INDEX blob_references_by_blob ON blob_references (blob_id, expiry);
CREATE INDEX blob_references_by_value ON blob_references (owner, value_id) WHERE value_id != '';
CREATE INDEX blob_references_by_expiry ON blob_references (expiry) WHERE expiry IS NOT NULL;

-- The latest snapshot of a run's state, which only saves reading its log.
CREATE TABLE checkpoints (
    run_id text COLLATE "C" PRIMARY KEY,
    body   bytea NOT NULL
);

-- The deleted runs that still have rows in other tables.
CREATE TABLE deleted_runs (run_id text COLLATE "C" PRIMARY KEY);
