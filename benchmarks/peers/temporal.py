"""Temporal's development server on a file, by default with local activities, its fastest kind."""

import asyncio
import shutil
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from benchmarks.workloads import Rates, Shape, in_layers, measure

_QUEUE = "benchmark"


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class Layers:
    @workflow.run
    async def run(self, layers: list[list[str]], local: bool) -> None:
        patience = timedelta(minutes=5)
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        for layer in layers:
            await asyncio.gather(
                *[execute(nothing, start_to_close_timeout=patience) for _ in layer]
            )


async def measure_in(folder: str, local: bool = True) -> Rates:
    program = shutil.which("temporal")
    if not program:
        raise SystemExit("the `temporal` command is not on the PATH: install it, or use --peer")
    async with (
        await WorkflowEnvironment.start_local(
            dev_server_existing_path=program,
            dev_server_database_filename=f"{folder}/temporal.db",
            dev_server_log_level="never",
        ) as server,
        Worker(server.client, task_queue=_QUEUE, workflows=[Layers], activities=[nothing]),
    ):

        async def run_graph(shape: Shape) -> None:
            await server.client.execute_workflow(
                Layers.run, args=[in_layers(shape), local], id=str(uuid.uuid4()), task_queue=_QUEUE
            )

        return await measure(run_graph)
