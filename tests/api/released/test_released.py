"""The released client and worker, taken from git, against today's server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import DAGWIRE

RELEASED = "42cb415"
SOURCES = ["clients/python", "clients/cli", "server"]
HERE = Path(__file__).parent


@pytest.fixture
def released(tmp_path):
    """A folder with the released source."""
    try:
        command = ["git", "archive", RELEASED, *SOURCES]
        archive = subprocess.run(command, cwd=HERE.parents[2], capture_output=True, check=True)
    except FileNotFoundError, subprocess.CalledProcessError:
        pytest.skip(f"git cannot give the released commit {RELEASED}, as in a shallow clone")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    return tmp_path


def test_the_released_client_and_worker_keep_working(released, start_server):
    server = start_server()
    path = os.pathsep.join(str(released / source) for source in SOURCES)
    options = {"env": {**server.env, "PYTHONPATH": path}, "cwd": released, "text": True}
    serve = [*DAGWIRE, "worker", "--server", server.address, "--plugin", HERE / "plugin.py"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, **options) as worker:
        try:
            assert "connected" in (json.loads(line)["event"] for line in worker.stderr)
            program = [sys.executable, HERE / "program.py", server.address]
            seen = json.loads(subprocess.check_output(program, timeout=30, **options))
        finally:
            worker.terminate()

    sdk = str(released / "clients/python/dagwire/__init__.py")
    assert seen["sdk"] == sdk
    assert seen["statuses"] == ["waiting", "completed", "failed", "completed"]
    assert seen["prompt"] == "Go?"
    assert seen["output"] == [{"twice": 2, "sdk": sdk}, {"twice": 4, "sdk": sdk}]
    assert seen["failure"][0] == "a" and "not yet" in seen["failure"][1]
    completed = dict.fromkeys(["nap", "ask", "each", "each/0", "each/1"], "completed")
    assert seen["nodes"] == {**completed, "never": "skipped"}
    attempts = ["node_started", "node_retrying", "node_started", "node_output", "node_completed"]
    assert [kind for kind in seen["events"] if kind != "node_queued"] == attempts
    assert "UNKNOWN_FIELD" in seen["faults"]
    assert worker.returncode == 0
