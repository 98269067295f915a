"""Replaces what an earlier format stored of a run."""

from collections.abc import Sequence

from dagwire_server.store.log import RUN_FORMAT, UpgradedRun
from dagwire_server.store.sql.dialect import Steps, change
from dagwire_server.store.sql.rows import WAIT_TABLES, parameters, wait_rows

# The test is written out, not passed as an argument, so that it matches the partial index's.
OUTDATED_RUNS = f"""
    SELECT run_id FROM ns.runs WHERE format < {RUN_FORMAT} ORDER BY format, run_id LIMIT $1
"""
_SET_FORMAT = "UPDATE ns.runs SET format = $2 WHERE run_id = $1 AND format < $2"
_REPLACE_BODY = "UPDATE ns.log SET body = $3 WHERE run_id = $1 AND last_sequence = $2"
_ADD_VALUE = """
    INSERT INTO ns.large_values (run_id, value_id, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
"""


def upgrade(runs: Sequence[UpgradedRun]) -> Steps[None]:
    # The runs are sorted so that two replicas lock their rows in the same order.
    for run_id, bodies, values, waits in sorted(runs, key=lambda run: run.run_id):
        if not (yield from change(_SET_FORMAT, run_id, RUN_FORMAT)):
            continue
        for body in bodies.items():
            yield from change(_REPLACE_BODY, run_id, *body)
        for value in values.items():
            yield from change(_ADD_VALUE, run_id, *value)
        for table, rows in wait_rows(run_id, waits).items():
            yield from change(f"DELETE FROM ns.{table} WHERE run_id = $1", run_id)
            for row in rows:
                insert = f"INSERT INTO ns.{table} ({WAIT_TABLES[table]}) VALUES {parameters(row)}"
                yield from change(insert, *row)
