"""Brings the runs of an earlier format up to date, before an engine opens their store."""

import logging

from dagwire.v1 import events_pb2
from dagwire_server.core.state import RunState
from dagwire_server.core.upgrade import Upgrade
from dagwire_server.core.values import Values
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import decode_run_spec
from dagwire_server.runtime.runs.history import read_log
from dagwire_server.runtime.runs.value_reader import ValueReader
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store, UpgradedRun

logger = logging.getLogger(__name__)

_RUNS_PER_COMMIT = 200
_BYTES_PER_COMMIT = 16 << 20


async def upgrade_runs(store: Store, compiler: Compiler) -> None:
    """Each run is upgraded whole or not at all, so this can be cut short and begun again."""
    count, failed = 0, set[str]()
    while run_ids := sorted({*await store.outdated_runs(_RUNS_PER_COMMIT + len(failed))} - failed):
        if not count:
            logger.info("upgrading the stored runs")
        upgraded, size = [], 0
        for run_id in run_ids:
            if not (run := await _upgrade(store, run_id, compiler)):
                failed.add(run_id)
                continue
            upgraded.append(run)
            if (size := size + sum(map(len, run.bodies.values()))) > _BYTES_PER_COMMIT:
                break
        await store.upgrade_runs(upgraded)
        count += len(upgraded)
    if count:
        logger.info("upgraded the stored runs", extra={"count": count})


async def _upgrade(store: Store, run_id: str, compiler: Compiler) -> UpgradedRun | None:
    bodies = {entry.last_sequence: entry.events async for entry in read_log(store, run_id)}
    try:
        spec = decode_run_spec(await store.read_plan(run_id) or b"")
        events = [
            e for body in bodies.values() for e in events_pb2.EventBatch.FromString(body).events
        ]
        if any(event.WhichOneof("status") for event in events[:1]):
            return UpgradedRun(run_id, {}, {}, {})  # Another replica was quicker.
        sent = [event.graph_extended.stored_definition.value_id for event in events]
        definitions = [await store.read_value(run_id, each) or b"" for each in filter(None, sent)]
        compiler = compiler.for_run(dry=spec.is_dry).lenient()
        plan = compiler.plan(spec.extended([*map(decode_run_spec, definitions)]))
        upgrade = Upgrade(plan, RunState(run_id, spec), values := Values(), compiler)
        upgraded = await ValueReader(store).in_thread(
            run_id, values, lambda: {last: upgrade.batch(body) for last, body in bodies.items()}
        )
    except StoreError:
        raise
    except Exception:
        # It keeps its format, so the next start tries again, and this one goes on without it.
        logger.exception("cannot upgrade a run", extra={"run_id": run_id})
        return None
    return UpgradedRun(run_id, upgraded, values.take_new(), upgrade.outside_waits)
