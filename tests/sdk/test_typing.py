import re
import subprocess
import sys
from pathlib import Path

import dagwire

ROOT = Path(__file__).parents[2]
PROGRAM = """
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagwire

inferred = {"name": "a", "nodes": [{"id": "a", "type": "noop"}]}
typed: dagwire.GraphDict = {"nodes": [{"id": "a", "if": "input.go", "retry": {"count": 2}}]}
deep: dagwire.GraphDict = {"nodes": [{"id": "a", "retyr": 2}]}  # wrong
join: dagwire.NodeDict = {"join": "some"}  # wrong
either: dagwire.Graph = {"nodez": []}  # wrong


def blocking(client: dagwire.Client, built: dict[str, Any], fixed: Mapping[str, Any]) -> None:
    for graph in ("nodes: []", b"nodes: []", Path("graph.yaml")):
        client.run(graph)
    client.run(inferred)
    client.run(typed)
    client.run(fixed)
    client.run(built | {"name": "b"})
    client.run({"name": "a", "nodes": [built, {"id": "a", "type": "noop"}], "deadline": "1h"})
    client.run({"nodes": {"a": {"type": "noop"}}})
    client.run({"tasks": [{"id": "a", "type": "noop"}]})
    run = client.run({"nodez": [{"id": "a", "type": "noop"}]})  # wrong
    client.extend(run.id, [built, built | {"retry": 2}, {"id": "b", "type": "noop"}])
    print(run.status == "completed")
    print(run.status == "sucess")  # wrong
    print(client.get(run.id).nodes["a"].status == "paused")  # wrong
    print(client.pause(run.id) == "pasued")  # wrong
    client.list(status="done")  # wrong
    client.watch(kinds=["node_faild"])  # wrong
    for event in client.watch(kinds=["node_failed"]):
        print(event.kind == "node_failed")
        print(event.kind == "node_faild")  # wrong


async def awaiting(client: dagwire.AsyncClient) -> None:
    await client.submit(inferred)
    await dagwire.run_worker(capacity="many")  # wrong
    await client.submit({"nodez": []})  # wrong
    await client.save_template("a", {"nodez": []})  # wrong
"""


def test_mypy_reports_the_misspelt_lines_and_no_others(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)

    checked = subprocess.run(
        [sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True
    )

    reported = {int(line) for line in re.findall(r"program\.py:(\d+): error", checked.stdout)}
    wrong = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, checked.stdout + checked.stderr


def test_the_generated_types_match_the_graph_spec_and_the_protos(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate-sdk-types", tmp_path], check=True)

    for name in ("graph_types.py", "literals.py"):
        committed = Path(dagwire.__file__).with_name(name).read_text()
        assert committed == (tmp_path / name).read_text(), "run: scripts/generate-sdk-types"


def test_every_exported_name_can_be_imported():
    assert [name for name in dagwire.__all__ if not hasattr(dagwire, name)] == []
