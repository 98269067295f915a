"""Takes one deployment through the faults in turn, and then audits it."""

import asyncio
import contextlib
import time

from faults.audit import CHECKS, Evidence
from faults.deployment import UNFINISHED_NODES, Deployment
from faults.load import Load
from faults.scenarios import BrokenPromiseError, Scenarios, until
from tests.stored import stored_runs

_PATIENCE_SECONDS = 120
"""With no run ending for this long, the rest hang. A timer can take a minute to see a jump."""
_WARM_RUNS = 5
_SHOWN_VIOLATIONS = 5


def run_campaign(folder, options):
    """Prints the counts, and says whether every promise held."""
    with Deployment(folder, options.store, options.seed) as deployment:
        deployment.start()
        witnesses, broken = asyncio.run(_go_through_faults(deployment, options))
        deployment.stop()
        most_unfinished = UNFINISHED_NODES * len(deployment.servers)
        runs = stored_runs(deployment.store)
    evidence = Evidence(runs, witnesses, deployment.ledger.marks, most_unfinished)
    totals = {
        "runs stored": len(runs),
        "events": sum(len(events) for _, events in runs.values()),
        "side effects": sum(mark.begins for mark in evidence.marks),
        "attempts interrupted": len(evidence.interrupted()),
        "runs failed by that": len([*evidence.events("workflow_failed")]),
    }
    _show("in all", totals)

    logged = [line for server in deployment.servers for line in server.stderr]
    found = {check.__name__: [*check(evidence)] for check in CHECKS}
    found["errors"] = broken + [line for line in logged if "Traceback" in line]
    _show("violations", {name.replace("_", " "): len(each) for name, each in found.items()})
    for name, violations in found.items():
        for violation in violations[:_SHOWN_VIOLATIONS]:
            print(f"  {name}: {violation}")
    return not any(found.values())


async def _go_through_faults(deployment, options):
    async with contextlib.AsyncExitStack() as stack:
        clients = [server.client(retry_for=_PATIENCE_SECONDS) for server in deployment.servers]
        for client in clients:
            await stack.enter_async_context(client)
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while "remote" not in [each.name for each in await client.types()]:
                    await asyncio.sleep(0.02)
        load, broken = Load(clients, options.seed), []
        scenarios = Scenarios(
            deployment, load, options.seed, options.kills, options.seconds, options.jump
        )
        try:
            async with asyncio.TaskGroup() as group:
                watchdog = group.create_task(_notice_hang(load))
                for name in options.faults:
                    await _bring_about(name, scenarios, options.runs)
                watchdog.cancel()
        except ExceptionGroup as errors:
            broken.append(repr(errors.exceptions))
        return load.witnesses, broken


async def _bring_about(name, scenarios, runs_at_once):
    load = scenarios.load
    began, before = time.monotonic(), load.ended
    async with load.mixed(name, runs_at_once):
        await until(lambda: load.ended >= before + _WARM_RUNS)
        counts = await getattr(scenarios, name)()
    times = {
        "s for the slowest": round(load.longest_seconds),
        "s in all": round(time.monotonic() - began),
    }
    _show(name, {**counts, "runs ended": load.ended - before, **times})


async def _notice_hang(load):
    while True:
        before = load.ended
        await asyncio.sleep(_PATIENCE_SECONDS)
        if load.ended == before:
            raise BrokenPromiseError(f"no run ended for {_PATIENCE_SECONDS} s")


def _show(title, counts):
    print(f"{title:<13}", ", ".join(f"{n:,} {what}" for what, n in counts.items()), flush=True)
