import asyncio
import signal
import socket
import subprocess
import time

import pytest

import dagwire
from dagwire.endpoint import Endpoint
from dagwire.local import token_file
from tests.sdk.graphs import PLUGIN, asleep, one, value


async def take_until(events, kind):
    taken = [await anext(events)]
    while taken[-1].kind != kind:
        taken.append(await anext(events))
    return taken


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_a_run_and_its_watchers_outlast_a_restart(start_server, how):
    server = start_server("--plugin", PLUGIN, "--grace", "0")
    async with server.client() as client, server.client() as newcomer:
        of_all = client.watch(from_start=True)
        running = asyncio.create_task(newcomer.run(one("second_time")))
        seen_by_all = await take_until(of_all, "node_started")
        of_one = client.watch(seen_by_all[0].run_id)
        seen_by_one = await take_until(of_one, "node_started")

        await asyncio.to_thread(server.stop, how)
        await asyncio.to_thread(server.start)

        run = await running
        assert (run.id, run.output) == (seen_by_all[0].run_id, {"a": 2})
        seen_by_one += [event async for event in of_one]
        seen_by_all += await take_until(of_all, "workflow_completed")
        sequences = [*range(1, (await client.get(run.id)).last_sequence + 1)]
        assert [event.sequence for event in seen_by_one] == sequences
        assert [event.sequence for event in seen_by_all] == sequences


async def test_a_server_that_stays_away_is_given_up_on(start_server):
    server = start_server()
    async with server.client(retry_for=0.3) as client:
        await client.types()
        server.kill()
        with pytest.raises(dagwire.UnavailableError):
            await client.types()


async def test_a_server_that_was_never_reached_is_an_error_at_once():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        started = time.monotonic()
        async with dagwire.AsyncClient(address, token="any") as client:
            with pytest.raises(dagwire.UnavailableError, match=address):
                await client.run(value({}))
    assert time.monotonic() - started < 3


async def test_a_submission_waits_for_an_overloaded_server(start_server):
    server = start_server("--limit", "unfinished_nodes=1", "--plugin", PLUGIN)
    impatient = server.client(retry_for=0)
    async with server.client() as client, impatient:
        blocker = await client.submit(one("report", params={"hold": True}))
        waiting = asyncio.create_task(client.run(value({"n": 1})))
        with pytest.raises(dagwire.OverloadedError):
            await impatient.run(value({}))
        await client.cancel(blocker.id)
        assert (await waiting).output == {"n": 1}


async def test_closing_a_client_ends_its_calls_with_an_error(server):
    client = server.client()
    run = await client.submit({"nodes": [asleep()]})
    events = client.watch(run.id)
    await take_until(events, "node_started")
    waiting = asyncio.ensure_future(anext(events))
    await client.types()
    await client.close()
    for call in (waiting, client.types()):
        with pytest.raises(dagwire.DagwireError, match="the client is closed"):
            await call
    async with server.client() as another:
        assert await another.cancel(run.id) == "cancelled"


async def test_the_address_and_token_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("DAGWIRE_SERVER", server.address)
    monkeypatch.setenv("DAGWIRE_TOKEN", server.token)
    async with dagwire.AsyncClient() as client, dagwire.AsyncClient(token="wrong") as stranger:
        assert await client.types()
        with pytest.raises(dagwire.AuthenticationError):
            await stranger.types()


async def test_the_token_file_is_for_local_addresses_only(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("DAGWIRE_TOKEN", raising=False)
    token_file().parent.mkdir(exist_ok=True)
    token_file().write_text(f"{server.token}\n")
    async with dagwire.AsyncClient(server.address) as client:
        assert await client.types()
    assert not Endpoint("elsewhere.invalid:443", None, None, None).read_credentials()


async def test_tls_trusts_only_the_given_authority(start_server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extras = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *extras], check=True, capture_output=True)
    server = start_server("--tls-cert", str(cert), "--tls-key", str(key))

    async with server.client(ca_file=cert) as client:
        assert await client.types()
    async with server.client(tls=True) as client:
        with pytest.raises(dagwire.UnavailableError, match=r"(?i)handshake"):
            await client.types()
