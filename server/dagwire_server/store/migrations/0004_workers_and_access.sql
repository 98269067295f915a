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
