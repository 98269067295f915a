import uuid

import pytest

from tests.scripted_worker import ScriptedWorker


@pytest.fixture
def unique():
    """A name that no other test on the shared server uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
async def connect_worker():
    workers = []

    async def connect(server, *types, **options):
        workers.append(ScriptedWorker(*types, **options))
        return await workers[-1].connect(server)

    yield connect
    for worker in workers:
        await worker.hang_up()
