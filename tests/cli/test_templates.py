import json
from uuid import uuid4

from tests.harness import sqlite_only
from tests.sdk.graphs import value

TEXT = "# kept\r\nnodes: [{id: a, type: noop}]\noutput: ${{ input.n }}"


def test_a_template_is_saved_printed_as_written_and_run_from_a_store(cli):
    store = ("--store", "runs.db")
    assert cli("template", "save", "t", "-", *store, stdin=TEXT).stdout == "t@1\n"
    with open(cli.folder / "copy", "w") as copy:
        cli.start("template", "get", "t@1", *store, stdout=copy).wait()
    assert (cli.folder / "copy").read_bytes() == TEXT.encode()
    run = cli("run", "--template", "t", "--input", '{"n": 7}', "--json", *store)
    assert json.loads(run.stdout)["output"] == 7


async def test_a_schedule_and_its_template_are_listed_and_deleted(remote, client):
    name = uuid4().hex
    await client.save_template(name, value({}))
    when = ("--cron", "0 9 1 1 *", "--time-zone", "Asia/Tokyo")
    saved = json.loads(remote("schedule", "save", name, "--template", name, *when, "--json").stdout)
    assert saved["next_at"].endswith("-01-01T00:00:00Z")
    for subject, cell in [("schedule", name), ("template", "1")]:
        rows = remote(subject, "list").stdout.splitlines()
        assert [name, cell] in [row.split()[:2] for row in rows]
        assert remote(subject, "delete", name).stdout == f"{subject} {name} deleted\n"


@sqlite_only
async def test_a_backup_of_a_live_store_holds_its_runs(cli, start_server):
    server = start_server("--retention", "1d12h")
    async with server.client() as client:
        run = await client.run(value({}))
    assert cli("backup", "copy.db", "--store", server.store).returncode == 0
    (copied,) = json.loads(cli("list", "--store", "copy.db", "--json").stdout)
    assert copied["run_id"] == run.id
