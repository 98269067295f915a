"""Request ids on SQLite, claimed in the transaction of the change that they stand for."""

from collections.abc import Callable
from sqlite3 import Connection

from dagwire_server.store.interface import Receipt

ADD_RECEIPT = "INSERT OR IGNORE INTO receipts VALUES"


def find_receipt(db: Connection, request_id: str) -> Receipt | None:
    rows = db.execute("SELECT * FROM receipts WHERE request_id = ?", (request_id,)).fetchall()
    return Receipt(*rows[0]) if rows else None


def once(
    receipt: Receipt, change: Callable[[Connection], str | None]
) -> Callable[[Connection], Receipt]:
    """A transaction that makes the change, unless the receipt's request id is taken."""

    def transact(db: Connection) -> Receipt:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if earlier := find_receipt(db, receipt.request_id):
                return earlier
            done = receipt._replace(subject=change(db) or "")
            if done.request_id:
                db.execute(f"{ADD_RECEIPT} (?, ?, ?)", done)
            return done

    return transact
