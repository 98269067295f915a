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
