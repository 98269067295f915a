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
    value_id TEXT NOT NULL DEFAULT '',  -- set if the blob is one of a run's large values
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
