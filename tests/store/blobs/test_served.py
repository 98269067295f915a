import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import dagwire
from tests import seaweedfs
from tests.graphs import graph, node
from tests.harness import PLUGIN, clean_environment


async def test_a_server_keeps_values_in_s3_and_its_key_to_itself(start_server, s3):
    url = s3.new_url()
    flags = "--plugin", PLUGIN, "--allow-shell", "--limit", "blob_grace_ms=20"
    server = start_server(*flags, env=s3.environment | {"DAGWIRE_BLOBS": url})
    plan = graph(node("big", "big", {"size": 300_000}), node("env", "shell", {"command": "env"}))
    async with server.client() as client:
        run = await client.run(plan)
        assert len(json.dumps(await client.output(run.id, "big"))) > 300_000
        assert s3.keys(url)
        assert server.query("SELECT 1 FROM large_values WHERE length(body) > 50000") == []
        seen = json.dumps([await client.output(run.id, "env"), server.log()])
        assert "PATH=" in seen
        assert seaweedfs.KEY_ID not in seen and seaweedfs.SECRET_KEY not in seen
        await client.delete(run.id)
        while s3.keys(url):
            await asyncio.sleep(0.02)


def test_an_embedded_engine_takes_the_flag_and_ignores_the_variable(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(graph(node("big", "big", {"size": 300_000}))))

    def run(*flags):
        command = Path(sys.executable).with_name("dagwire"), "run", "plan.json", "--plugin", PLUGIN
        env = clean_environment(tmp_path, DAGWIRE_BLOBS="meant-for-a-server")
        return subprocess.run([*command, *flags], cwd=tmp_path, env=env, capture_output=True)

    assert b"--blobs needs --store" in run("--blobs", "given").stderr
    assert run("--store", "store.db", "--blobs", "given").returncode == 0
    assert [path.stat().st_size for path in tmp_path.glob("given/default/*/*")] == [300_002]
    assert run().returncode == 0 and not (tmp_path / "meant-for-a-server").exists()


async def test_bytes_that_are_gone_are_a_lasting_error_whose_place_only_the_log_names(
    start_server, tmp_path
):
    server = start_server("--plugin", PLUGIN, "--blobs", tmp_path / "blobs")
    async with server.client() as client:
        file = await client.upload(b"bytes")
        run = await client.run(graph(node("big", "big", {"size": 300_000})))
        (tmp_path / "blobs").rename(tmp_path / "away")
        for read in client.download(file, tmp_path / "copy"), client.output(run.id, "big"):
            with pytest.raises(dagwire.DagwireError, match="are missing") as refusal:
                await read
            assert str(tmp_path) not in refusal.value.message
    assert str(tmp_path) in server.wait_for_log("a blob is missing")["error"]
    (tmp_path / "away").rename(tmp_path / "blobs")
