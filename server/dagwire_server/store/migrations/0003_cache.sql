-- The key is a hash of a node's type and its filled-in params.
CREATE TABLE cache (
    key      BLOB PRIMARY KEY,
    time     INTEGER NOT NULL,
    expiry   INTEGER NOT NULL,
    output   BLOB NOT NULL,
    metadata BLOB NOT NULL
);
CREATE INDEX cache_by_expiry ON cache (expiry);
