-- One namespace's schema. Text is in the order of its bytes; text.py says how it holds NUL.
-- Tables that SQLite also has begin with the same columns.

-- Run ids grow with time, so the primary key is also the order of listings.
CREATE TABLE runs (
    run_id     text COLLATE "C" PRIMARY KEY,
    name       text NOT NULL,
    labels     text NOT NULL,  -- a JSON object, with a line for each label
    status     bigint NOT NULL,  -- dagwire.v1.RunStatus
    node_count bigint NOT NULL,
    start_time bigint NOT NULL,  -- Unix microseconds, as are the other times
    end_time   bigint NOT NULL,
    wake_time  bigint,
    owner      bigint NOT NULL DEFAULT 0,  -- a replica, or 0
    format     bigint NOT NULL,  -- that of the replica that last had it
    types      text  -- a line for each node type that its owner needs
);

-- Most runs complete (status 2), so those are found without an index, and cost none to write.
CREATE INDEX runs_by_status ON runs (status, run_id) WHERE status != 2;
CREATE INDEX runs_by_wake_time ON runs (wake_time) WHERE wake_time > 0;
CREATE INDEX runs_by_owner ON runs (owner) WHERE wake_time = 0;

-- A row for each run's name and each of its labels, as a hash.
CREATE TABLE tags (
    tag    bigint,
    run_id text COLLATE "C",
    PRIMARY KEY (tag, run_id)
);

-- A run's first row has sequence 0 and holds its plan as JSON. The others hold an EventBatch.
CREATE TABLE log (
    position       bigint PRIMARY KEY,
    run_id         text COLLATE "C" NOT NULL,
    first_sequence bigint NOT NULL,
    last_sequence  bigint NOT NULL,
    ends_run       boolean NOT NULL,
    body           bytea NOT NULL,
    UNIQUE (run_id, last_sequence)
);

-- The last position given out. An append locks it until its commit, unlike a sequence.
CREATE TABLE head (position bigint NOT NULL);
INSERT INTO head VALUES (0);

-- The highest log positions that are gone. Changes that have receipts take turns by its lock.
CREATE TABLE deletions (
    highest         bigint NOT NULL,
    highest_expired bigint NOT NULL
);
INSERT INTO deletions VALUES (0, 0);

CREATE TABLE large_values (
    run_id   text COLLATE "C",
    value_id text COLLATE "C",
    body     bytea NOT NULL,
    PRIMARY KEY (run_id, value_id)
);

CREATE TABLE receipts (
    request_id  text COLLATE "C" PRIMARY KEY,
    fingerprint bytea NOT NULL,
    subject     text COLLATE "C" NOT NULL
);
CREATE INDEX receipts_by_subject ON receipts (subject);

-- The open requests, each as its WorkflowEvent. An append may take one out and put it back in one
-- statement, in no certain order, so neither this table nor the next has a unique key.
CREATE TABLE approvals (
    run_id  text COLLATE "C" NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    event   bytea NOT NULL
);
CREATE INDEX approvals_by_node ON approvals (run_id, node_id);

-- Who may answer each of them; '' stands for anyone.
CREATE TABLE approvers (
    approver text COLLATE "C" NOT NULL,
    run_id   text COLLATE "C" NOT NULL,
    node_id  text COLLATE "C" NOT NULL
);
CREATE INDEX approvers_by_node ON approvers (run_id, node_id);
CREATE INDEX approvers_by_name ON approvers (approver, run_id, node_id);

-- A deleted version keeps its row, without a document, so that its number is never used again.
CREATE TABLE templates (
    name     text COLLATE "C",
    version  bigint,
    time     bigint NOT NULL,
    document text,
    PRIMARY KEY (name, version)
);

CREATE TABLE schedules (
    name          text COLLATE "C" PRIMARY KEY,
    template      text COLLATE "C" NOT NULL,
    version       bigint NOT NULL,  -- 0 is the latest
    cron          text NOT NULL,
    time_zone     text NOT NULL,
    allow_overlap boolean NOT NULL,
    next_time     bigint NOT NULL,  -- 0 is never
    last_run_id   text NOT NULL,
    last_problem  text NOT NULL,
    input_json    text NOT NULL
);
CREATE INDEX schedules_by_time ON schedules (next_time) WHERE next_time > 0;

-- The key is a hash of a node's type and its filled-in params.
CREATE TABLE cache (
    key      bytea PRIMARY KEY,
    time     bigint NOT NULL,
    expiry   bigint NOT NULL,
    output   bytea NOT NULL,
    metadata bytea NOT NULL
);
CREATE INDEX cache_by_expiry ON cache (expiry);

-- What workers have said of their types, each as a ServedType.
CREATE TABLE node_types (
    name       text COLLATE "C" PRIMARY KEY,
    definition bytea NOT NULL
);

-- The nodes that hold a concurrency key. Keys are hashed.
CREATE TABLE holders (
    run_id  text COLLATE "C" NOT NULL,
    node_id text COLLATE "C" NOT NULL,  -- a nested node's may be too long for an index
    key     bytea NOT NULL
);
CREATE UNIQUE INDEX holders_by_node ON holders (run_id, hashtextextended(node_id, 0));
CREATE INDEX holders_by_key ON holders (key);

-- A key's lock, its rate's next start, and who is next in line. A row whose times have passed
-- means nothing.
CREATE TABLE gates (
    key             bytea PRIMARY KEY,
    last_time       bigint NOT NULL DEFAULT 0,
    next_time       bigint NOT NULL DEFAULT 0,
    waiter          bigint NOT NULL DEFAULT 0,
    waiter_priority bigint NOT NULL DEFAULT 0,
    waiter_until    bigint NOT NULL DEFAULT 0
);
CREATE INDEX gates_by_time ON gates (greatest(next_time, waiter_until));

-- A replica has its lease for as long as its row is here. An append locks the row's keys, which
-- holds up a deletion or a new fence, but not a renewal.
CREATE TABLE leases (
    replica    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fence      bigint NOT NULL DEFAULT 0,  -- raised to shut out an append that got no answer
    duration   interval NOT NULL,
    renewed    timestamptz NOT NULL DEFAULT clock_timestamp(),
    steady     timestamptz NOT NULL DEFAULT '-infinity',  -- its last renewal that came late
    public_key bytea NOT NULL,
    notice     bytea NOT NULL DEFAULT '',
    UNIQUE (replica, fence)
);

-- When a replica first reached the database after a crash or a failover, both of which empty it.
CREATE UNLOGGED TABLE recovery (
    single boolean PRIMARY KEY DEFAULT true,
    time   timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Each row is the letters of one `send` to one replica, sealed to its public key.
CREATE UNLOGGED TABLE letters (
    addressee bigint,
    number    bigint GENERATED ALWAYS AS IDENTITY,
    sender    bigint NOT NULL,
    sealed    bytea NOT NULL,
    PRIMARY KEY (addressee, number)
);
ALTER TABLE letters ALTER sealed SET STORAGE EXTERNAL;

-- Only the default namespace's schema uses these two.
CREATE TABLE namespaces (name text COLLATE "C" PRIMARY KEY);
CREATE TABLE tokens (
    namespace text COLLATE "C",
    name      text COLLATE "C",
    roles     bigint NOT NULL,  -- bit n is the dagwire.v1.Role of that number
    hash      bytea NOT NULL UNIQUE,
    time      bigint NOT NULL,
    PRIMARY KEY (namespace, name)
);
