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
