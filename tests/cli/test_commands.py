import json
import signal
from importlib.metadata import version
from uuid import uuid4

import jsonschema_rs
import pytest

import dagwire
from tests.graphs import chain, graph
from tests.sdk.graphs import PLUGIN, asleep, one, value

BRANCH = {
    "nodes": [{"id": "a", "type": "noop"}, {"id": "end", "type": "noop", "label": '"] --> <b>#1;'}],
    "edges": [{"source": "a", "target": "end", "condition": "$.x == 'y'", "on": "failed"}],
}


def test_validate_prints_layers(remote):
    assert remote("validate", BRANCH).stdout.splitlines() == [
        "valid: 2 nodes in 2 layers",
        "LAYER  NODE  TYPE  AFTER",
        "0      a     noop",
        "1      end   noop  a (on failed if $.x == 'y')",
    ]
    layers = json.loads(remote("validate", BRANCH, "--json").stdout)["layers"]
    assert [[node["predecessors"] for node in layer] for layer in layers] == [[[]], [["a"]]]


def test_no_text_of_a_graph_becomes_mermaid_syntax(remote):
    assert remote("validate", BRANCH, "--mermaid").stdout.splitlines() == [
        "flowchart TD",
        '  n0["a<br>noop"]',
        '  n1["#34;#93; #45;#45;#62; #60;b#62;#35;1#59;<br>noop"]',
        '  n0 -.->|"on failed if #36;#46;x #61;#61; #39;y#39;"| n1',
    ]


def test_a_chain_of_ten_thousand_nodes_is_validated_and_drawn(cli):
    lines = cli("validate", graph(*chain(10_000)), "--mermaid").stdout.splitlines()
    assert (len(lines), lines[-1]) == (20_000, "  n9998 --> n9999")


def test_validate_exits_2_and_names_each_fault(remote):
    result = remote("validate", "-", stdin="nodes: [{id: a, type: noop, depends_on: [x, y]}]")
    assert (result.returncode, result.stdout) == (2, "")
    assert 'nodes[0].depends_on[1]: task "a" depends on unknown task "y"' in result.stderr


def test_a_submitted_run_is_listed_cancelled_watched_and_shown(remote):
    name = uuid4().hex
    run_id = remote("submit", {"name": name, "nodes": [asleep()]}).stdout.strip()
    _, row = remote("list", "--name", name, "--status", "running").stdout.splitlines()
    assert row.split()[:3] == [run_id, "running", "1"]
    assert remote("cancel", run_id, "--reason", "enough").stdout == f"run {run_id} cancelled\n"

    lines = remote("watch", run_id, "--after", "1", "--json").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert (events[0]["sequence"], events[-1]["kind"]) == (2, "workflow_cancelled")
    assert "enough" in remote("get", run_id).stdout
    assert json.loads(remote("get", run_id, "--json").stdout)["status"] == "cancelled"


async def test_watch_follows_all_runs_until_ctrl_c(remote, client):
    name = uuid4().hex
    watch = remote.start("watch", "--from-start", "--name", name, "--kind", "workflow_completed")
    for _ in range(2):
        run = await client.run(value({}, name=name))
        assert watch.stdout.readline().split()[1:] == [run.id, "completed"]
    watch.send_signal(signal.SIGINT)
    assert (watch.communicate(), watch.returncode) == (("", ""), 130)


def test_types_are_listed_and_described(remote):
    assert "noop" in remote("types").stdout.split()
    rows = [line.split()[:3] for line in remote("types", "http").stdout.splitlines()]
    assert ["url", "string", "(required)"] in rows


def test_the_schema_knows_a_plugins_types(cli):
    validator = jsonschema_rs.validator_for(json.loads(cli("schema", "--plugin", PLUGIN).stdout))
    assert validator.is_valid(one("report"))
    assert not validator.is_valid(one("report", dependson="b"))


def test_version_names_the_distribution(cli):
    assert cli("--version").stdout == f"dagwire {version('dagwire')}\n"


@pytest.mark.parametrize(
    ("arguments", "env", "code", "words"),
    [
        (["run", "missing.yaml"], {}, 2, "cannot read missing.yaml"),
        (["run", value({}), "--input", "[1]"], {}, 2, "--input takes a JSON object"),
        (["run", value({}), "--store", "db"], {}, 2, "--store sets up an embedded engine"),
        (["run", value({}), "--jsn"], {}, 2, "--json"),
        (["types", "--server", "", "--plugin", "missing.py"], {}, 1, "missing.py"),
        (["list", "--server", "unix:missing.sock"], {}, 1, "no Dagwire server is available"),
        (["list"], {"DAGWIRE_TOKEN": "wrong"}, 1, "token"),
        (["get", "no-such-run"], {}, 1, "no-such-run"),
        (["run"], {}, 2, "either a FILE or --template"),
        (["submit", "--template", "a@0"], {}, 2, "NAME or NAME@VERSION"),
        (["approve", "r", "--data", "{"], {}, 2, "--data takes JSON"),
        (["retry", "r", "--output", "a"], {}, 2, "--output takes NAME=VALUE"),
        (["get", "r", "--server", "", "--store", "typo.db"], {}, 2, "no store at typo.db"),
        (["retry", "r", "--server", "", "--workspace", "."], {}, 2, "needs --store"),
        (["backup", "copy.db", "--store", "typo.db"], {}, 1, "typo.db"),
        (["serve", "--retention", "30"], {}, 2, "with a unit"),
        (["serve", "--limit", "nodes=1"], {}, 2, "nodes_per_run"),
        (["serve"], {"DAGWIRE_LIMIT": "json_depth=9,value_bytes=0"}, 2, "value_bytes must be"),
    ],
)
def test_an_error_is_one_line_on_stderr(remote, arguments, env, code, words):
    result = remote(*arguments, env={"DAGWIRE_LISTEN": "127.0.0.1:0", **env})
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (code, "")
    assert line.startswith("dagwire: ")
    assert words in line


async def test_serve_takes_settings_from_variables(start_server):
    env = {"DAGWIRE_ALLOW_SHELL": "true,echo", "DAGWIRE_LIMIT": "nodes_per_run=2"}
    async with start_server(env=env).client() as client:
        assert (await client.run(one("shell", params={"command": "echo"}))).status == "completed"
        for plan, reason in [
            (one("shell", params={"command": "ls"}), "NOT_ALLOWED"),
            (graph(*chain(3)), "LIMIT_EXCEEDED"),
        ]:
            with pytest.raises(dagwire.InvalidGraphError) as refusal:
                await client.run(plan)
            assert refusal.value.reason == reason
