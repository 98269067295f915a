"""Start-up and listing with a million finished runs, beside a thousand.

A million through the API would take too long. So each store gets a thousand real runs, and in one
of them SQL copies their rows 999 times under older ids. A copy's events still name the original.
"""

import functools
from pathlib import Path

import uvloop

import dagwire
from benchmarks.report import at_most, report
from benchmarks.server import connected
from benchmarks.setup import Setup, Store
from benchmarks.timing import alternate, repeat
from benchmarks.workloads import chain, graph_of
from tests.stored import query

FEW, COPIES, MOST_TIMES = 1000, 999, 1.5
_RARE = {"ticket": "rare"}
_FILTERS = {
    "no filter": {},
    "status `completed`": {"status": "completed"},
    "status `failed`": {"status": "failed"},
    "a common name": {"name": "job-1"},
    "a common label": {"labels": {"team": "team-1"}},
    "a label that one run has": {"labels": _RARE},
    "a status that none has": {"status": "cancelled"},
    "a name that none has": {"name": "absent"},
    "a label that none has": {"labels": {"team": "absent"}},
    "a common name and label that never meet": {"name": "job-1", "labels": {"team": "team-0"}},
}
_SQLITE_COLUMNS = """
    SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name)
    AS columns WHERE tables.type = 'table' ORDER BY cid
"""
_POSTGRES_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() ORDER BY ordinal_position
"""
_RUN_COLUMNS = "run_id", "subject"


def compare(setup: Setup) -> bool:
    rows = [
        [title, few, many, at_most(many / few, MOST_TIMES)]
        for title, (few, many) in uvloop.run(_measure(setup.new_store(), setup.new_store())).items()
    ]
    return report(["ms", f"{FEW:,} runs", f"{FEW * (1 + COPIES):,} runs", "ratio"], rows)


async def _measure(few: Store, many: Store) -> dict[str, list[float]]:
    await _fill(few)
    _multiply(many, await _fill(many))
    times = {"start, answer and stop": await alternate(lambda: _start(few), lambda: _start(many))}
    async with connected(few) as (_, small), connected(many) as (_, large):
        for title, matching in _FILTERS.items():
            sides = [functools.partial(_first_page, each, **matching) for each in (small, large)]
            times[f"a page, with {title}"] = await alternate(*sides, rounds=9)
    return times


async def _first_page(client: dagwire.AsyncClient, **matching: object) -> None:
    await anext(client.list(**matching), None)


async def _start(store: Store) -> None:
    async with connected(store) as (_, client):
        await _first_page(client)


async def _fill(store: Store) -> str:
    """Gives the id of one more run, which has the rare label."""
    async with connected(store) as (_, client):

        async def run(at: int) -> None:
            graph = graph_of(chain(1), "noop" if at % 5 else "fail")
            await client.run(
                graph | {"name": f"job-{at % 4}", "labels": {"team": f"team-{at % 2}"}}
            )

        rare = await client.run(graph_of(chain(1), "noop") | {"labels": _RARE})
        await repeat(FEW, 32, run)
    return rare.id


def _multiply(store: Store, except_run: str) -> None:
    """Copies the rows of every table that names a run."""
    is_file, tables = isinstance(store, Path), {}
    for table, column in query(store, _SQLITE_COLUMNS if is_file else _POSTGRES_COLUMNS):
        tables.setdefault(table, []).append(column)
    ((last_position,),) = query(store, "SELECT max(position) FROM log")
    prefix = "substr(CAST(10000000 + copy AS text), 2)"
    changed = {name: f"{prefix} || substr({name}, 8)" for name in (*_RUN_COLUMNS, "request_id")}
    changed["position"] = f"position + copy * {last_position}"
    for table, columns in tables.items():
        for run_column in set(columns).intersection(_RUN_COLUMNS):
            values = ", ".join(changed.get(column, column) for column in columns)
            statement = f"""
                WITH RECURSIVE copies (copy) AS (
                    SELECT 1 UNION ALL SELECT copy + 1 FROM copies WHERE copy < {COPIES})
                INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table}
                WHERE {run_column} != ?
            """
            query(store, statement, except_run)
    if not is_file:
        query(store, "UPDATE head SET position = (SELECT max(position) FROM log)")
        query(store, "VACUUM ANALYZE")  # As autovacuum would have, over the life of such a store.
    assert query(store, "SELECT count(*) FROM runs") == [(FEW * (1 + COPIES) + 1,)]
