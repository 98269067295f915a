import json

import pytest

from tests.graphs import node

SECRET = {"DAGWIRE_SECRET_KEY": "sk-9fQ2xLw7Zr4TbV1nKp8YcE3m"}


@pytest.mark.parametrize(("word", "code"), [("sk-9fQ2xLw7Zr4TbV1nKp8YcE3m", 1), ("***", 0)])
def test_a_masked_graph_is_printed_with_a_warning_and_a_failure(cli, word, code):
    graph = {"input": {"word": word}, "nodes": [node("a")]}
    ran = cli("run", graph, "--store", "runs.db", "--json", env=SECRET)

    got = cli("get", json.loads(ran.stdout)["run_id"], "--graph", "--store", "runs.db", env=SECRET)

    assert json.loads(got.stdout)["input"] == {"word": "***"}
    assert (got.returncode, "in place of a secret" in got.stderr) == (code, bool(code))
    assert "Warning" not in got.stderr


def test_a_node_is_shown_with_its_params_its_item_and_each_attempt(remote):
    each = node("a", "misbehave", {"how": "${{ item }}"}, for_each=["surrogate_error"], retry=1)
    later = node("later", depends_on="a")
    run_id = json.loads(remote("run", {"nodes": [each, later]}, "--json").stdout)["run_id"]

    shown = remote("get", run_id, "--node", "a/0").stdout
    form = json.loads(remote("get", run_id, "--node", "a/0", "--json").stdout)

    expected = (
        '"how": "surrogate_error"',
        'item: "surrogate_error"',
        "attempt 2: failed",
        "error:",
    )
    assert [words for words in expected if words not in shown] == []
    assert shown.count("  traceback:") == 2
    assert (form["params"], form["item"]) == ({"how": "surrogate_error"}, "surrogate_error")
    assert ["in misbehave" in attempt["traceback"] for attempt in form["attempts"]] == [True, True]
    assert "no params: " in remote("get", run_id, "--node", "later").stdout
