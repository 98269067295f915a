"""The part of an append's statement that records which blobs its runs name."""

NAMED_COLUMNS = "run_id text, blob_id text, value_id text"


def add_references(lands: str) -> str:
    """Reads the input table `named`. The lock waits for a collector, or keeps it away."""
    return f"""
        INSERT INTO ns.blob_references (owner, blob_id, value_id)
        SELECT run_id, blob_id, value_id FROM named WHERE {lands} AND (blob_id IN (
            SELECT blob_id FROM ns.blobs
            WHERE blob_id = ANY(ARRAY(SELECT blob_id FROM named)) AND size IS NOT NULL
            ORDER BY blob_id FOR SHARE)) IS TRUE
        ON CONFLICT DO NOTHING
    """
