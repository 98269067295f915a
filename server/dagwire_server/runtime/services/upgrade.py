"""Brings the runs of an earlier format up to date, before an engine opens their store."""

import asyncio
import logging

from dagwire.v1 import events_pb2
from dagwire_server.core.state import RunState
from dagwire_server.core.upgrade import Upgrade
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import decode_run_spec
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
    bodies: dict[int, bytes] = {}
    more = True
    while more:
        entries, more = await store.read_run(run_id, next(reversed(bodies), 0))
        bodies |= {entry.last_sequence: entry.events for entry in entries}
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
        # Outputs decide only conditions and children.
        reads_outputs = any(
            node.links or node.condition or node.grows for node in plan.nodes.values()
        )
        values = await _outputs(store, run_id, events) if reads_outputs else {}
        upgrade = Upgrade(plan, RunState(run_id, spec), values, compiler)
        bodies = {last: upgrade.batch(body) for last, body in bodies.items()}
    except StoreError:
        raise
    except Exception:
        # It keeps its format, so the next start tries again, and this one goes on without it.
        logger.exception("cannot upgrade a run", extra={"run_id": run_id})
        return None
    await asyncio.sleep(0)
    return UpgradedRun(run_id, bodies, upgrade.new_values, upgrade.outside_waits)


async def _outputs(
    store: Store, run_id: str, events: list[events_pb2.WorkflowEvent]
) -> dict[str, bytes]:
    value_ids = {
        stored.value_id
        for event in events
        for stored in (
            event.node_completed.stored_output,
            event.node_completed.stored_failures,
            event.node_failed.stored_output,
        )
    }
    return {each: await store.read_value(run_id, each) or b"" for each in value_ids - {""}}
