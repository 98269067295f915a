import asyncio

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.boot.waiting import open_when_reachable
from dagwire_server.store.opening import open_database


async def test_a_server_waits_for_its_database_until_it_is_up_or_is_told_to_stop(
    own_postgres, caplog
):
    url, stop = own_postgres.new_database(), asyncio.Event()
    own_postgres.stop()
    patient, stopped = (
        asyncio.create_task(open_when_reachable(lambda: open_database(url), each))
        for each in (asyncio.Event(), stop)
    )
    stop.set()
    with pytest.raises(StartupError, match="stopped while waiting"):
        await stopped
    assert "waiting for the database" in caplog.text and not patient.done()
    await asyncio.to_thread(own_postgres.start)
    await (await patient).close()
