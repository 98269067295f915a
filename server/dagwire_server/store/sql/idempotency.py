"""Request ids, claimed in the transaction of the change that they stand for."""

from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.sql.dialect import Dialect, Steps, change, select

FIND_IDEMPOTENCY = (
    "SELECT request_id, fingerprint, subject FROM ns.idempotency WHERE request_id = $1"
)
_CLAIM = """
    INSERT INTO ns.idempotency (request_id, fingerprint, subject) VALUES ($1, $2, '')
    ON CONFLICT DO NOTHING
"""
_NOTE_RESULT = "UPDATE ns.idempotency SET subject = $2 WHERE request_id = $1"


async def once(
    sql: Dialect, idempotency: IdempotencyRecord, steps: Steps[str | None]
) -> IdempotencyRecord:
    """Take the steps, unless the request id is taken."""

    def transaction() -> Steps[IdempotencyRecord]:
        request_id = idempotency.request_id
        if request_id and not (yield from change(_CLAIM, request_id, idempotency.fingerprint)):
            (earlier,) = yield from select(FIND_IDEMPOTENCY, request_id)
            return IdempotencyRecord(*earlier)
        result = yield from steps
        if request_id and result:
            yield from change(_NOTE_RESULT, request_id, result)
        return idempotency._replace(subject=result or "")

    return await sql.transact(transaction(), alone=True)
