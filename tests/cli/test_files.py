import json

from tests.graphs import graph, node


def test_a_file_goes_into_a_store_through_a_run_and_out_again(cli):
    (cli.folder / "in.txt").write_text("quiet")
    uploaded = cli("upload", "in.txt", "--store", "runs.db").stdout
    assert json.loads(uploaded)["media_type"] == "text/plain"
    shout = {"command": "tr", "args": ["a-z", "A-Z"], "stdin": "${{ input }}", "encoding": "blob"}
    plan = graph(node("a", "shell", shout), output="${{ nodes.a.output.stdout }}")
    made = cli("run", plan, "--store", "runs.db", "--input", uploaded).stdout
    assert cli("download", "-", "out.txt", "--store", "runs.db", stdin=made).returncode == 0
    assert (cli.folder / "out.txt").read_text() == "QUIET"


def test_a_temporary_store_is_kept_if_the_output_is_a_file(cli):
    ran = cli("run", graph(node("a", "shell", {"command": "echo", "encoding": "blob"})))
    (store,) = cli.folder.rglob("*.db")
    assert f"dagwire download ID PATH --store {store}" in ran.stderr
    assert (
        cli("download", json.loads(ran.stdout)["a"]["stdout"]["$blob"], "--store", store).stdout
        == "\n"
    )


def test_stdin_goes_to_a_server_and_comes_back_on_stdout(remote):
    file = json.loads(remote("upload", "-", "--media-type", "text/csv", stdin="a,b\n").stdout)
    assert (file["size"], file["media_type"]) == (4, "text/csv")
    assert remote("download", file["$blob"]).stdout == "a,b\n"
    missing = remote("download", "0" * 32, "out")
    assert (missing.returncode, "there is no file" in missing.stderr) == (1, True)
    assert not [*remote.folder.glob("*out*"), *remote.folder.glob(".dagwire*")]
