import os
from datetime import datetime
from types import SimpleNamespace

import pytest

from dagwire import NodeError
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.files.file import file_type
from dagwire_server.nodes.files.workspace import Workspace
from dagwire_server.nodes.policy import Policy
from tests.harness import sqlite_only
from tests.nodes.graphs import fault_of, output_of, run_late, run_node

ACTIONS = ["read", "write", "append", "delete", "stat", "list"]


@pytest.fixture
def folder(server, tmp_path):
    """This test's own part of the shared workspace."""
    path = server.workspace / tmp_path.name
    path.mkdir()
    return path


@pytest.fixture
def do(client, folder):
    def do(action, path, **params):
        return output_of(
            client, "file", {"action": action, "path": f"{folder.name}/{path}", **params}
        )

    return do


async def test_a_file_is_written_appended_to_read_and_deleted(do, folder):
    assert await do("write", "a/b.txt", content="é\r\n") == {"bytes_written": 4}
    assert await do("append", "a/b.txt", content={"n": 1}) == {"bytes_written": 7}
    assert await do("read", "a/b.txt") == {"content": 'é\r\n{"n":1}', "size": 11}
    assert await do("delete", "a/b.txt") == await do("delete", "a") == {"deleted": True}
    assert not list(folder.iterdir())


async def test_bytes_travel_as_base64(client, do, folder):
    await do("write", "blob", content="/wA=\n", encoding="base64")
    assert (folder / "blob").read_bytes() == b"\xff\0"
    assert await do("read", "blob", encoding="base64") == {"content": "/wA=", "size": 2}
    node = await run_node(client, "file", {"action": "read", "path": str(folder / "blob")})
    assert "set encoding to base64" in node.error.message


async def test_stat_and_list_describe_entries(do, folder):
    (folder / "b").mkdir()
    (folder / "a").write_text("123")
    (folder / "a").chmod(0o640)
    os.utime(folder / "a", (0, 86_400))
    status = await do("stat", "a")
    assert (await do("list", ""))["entries"] == [status, await do("stat", "b")]
    assert datetime.fromisoformat(status.pop("mod_time")).timestamp() == 86_400
    assert status == {"name": "a", "size": 3, "mode": "-rw-r-----", "is_dir": False}


async def test_a_write_replaces_the_file_whole_and_keeps_its_mode(do, folder):
    path = folder / "run.sh"
    path.write_text("old")
    path.chmod(0o750)
    with path.open() as earlier_reader:
        await do("write", "run.sh", content="new")
        assert earlier_reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o750)
    assert list(folder.iterdir()) == [path]


async def test_a_link_inside_is_written_through_but_deleted_itself(do, folder):
    (folder / "link").symlink_to("target")
    await do("write", "link", content="x")
    await do("delete", "link")
    assert [path.name for path in folder.iterdir()] == ["target"]


@pytest.mark.parametrize("action", ["read", "write", "append", "list"])
async def test_a_fifo_fails_at_once(client, folder, action):
    os.mkfifo(folder / "fifo")
    node = await run_node(
        client, "file", {"action": action, "path": str(folder / "fifo"), "content": ""}, retry=1
    )
    assert (node.error.reason, node.attempts) == ("FAILED", 1)


async def test_a_file_over_the_limit_fails_with_its_size(client, folder):
    (folder / "big").touch()
    os.truncate(folder / "big", 10**9)
    node = await run_node(
        client, "file", {"action": "read", "path": str(folder / "big"), "encoding": "utf-8"}
    )
    assert node.error.reason == "LIMIT_EXCEEDED"
    assert "1,000,000,000, over the limit of 33,554,432" in node.error.message


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"action": "write", "path": "a"}, "write needs content"),
        ({"action": "append", "path": "${{ run.id }}"}, "append needs content"),
        ({"action": "write", "path": "~/a", "content": ""}, "~, which is not expanded"),
        ({"action": "read", "path": "a/" * 200_000}, "400,000 bytes"),
    ],
)
async def test_a_slip_is_refused_at_submit(client, params, message):
    fault = await fault_of(client, "file", params)
    assert fault.reason == "INVALID_PARAMS"
    assert message in fault.message


def test_a_write_whose_attempt_ends_during_the_sync_does_not_land(tmp_path, monkeypatch):
    path = tmp_path / "a"
    path.write_text("old")
    ctx = SimpleNamespace(params={"action": "write", "path": "a", "content": "x"}, cancelled=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: setattr(ctx, "cancelled", True))
    with pytest.raises(NodeError):
        file_type(Workspace(Policy(workspace=tmp_path), []), Limits(), MemoryBudget(2**30)).call(
            ctx
        )
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


async def test_a_path_outside_is_refused_at_submit(client, tmp_path):
    for path in "../x", "a/../../x", str(tmp_path / "x"):
        fault = await fault_of(client, "file", {"action": "write", "path": path})
        assert fault.reason == "NOT_ALLOWED"
        assert "--workspace" in fault.message


@pytest.mark.parametrize("action", ACTIONS)
async def test_no_link_leads_out_of_the_workspace(client, folder, tmp_path, action):
    (tmp_path / "outside").write_text("kept")
    (folder / "door").symlink_to(tmp_path)
    (folder / "loop").symlink_to("loop")
    direct, looped = [
        await run_late(
            client, "file", {"action": action, "path": f"{folder}/{path}", "content": ""}
        )
        for path in ("door/outside", "loop/../door/outside")
    ]
    assert (direct.error.reason, looped.status) == ("NOT_ALLOWED", "failed")
    assert (tmp_path / "outside").read_text() == "kept"


@sqlite_only
async def test_the_servers_own_files_are_out_of_reach(start_server):
    server = start_server()
    home = server.workspace = server.folder
    (home / "types.py").write_text("import dagwire\nf = dagwire.node('t')(lambda ctx: 1)")
    server.flags += ["--plugin", str(home / "types.py")]
    server.restart()
    (home / "soft").symlink_to("store.db")
    (home / "hard").hardlink_to(home / "store.db")
    async with server.client() as client:
        for action, path in [
            *((action, "store.db") for action in ACTIONS),
            *(("read", path) for path in ("store.db-wal", "STORE.DB", "soft", "hard")),
            *(("write", path) for path in ("types.py", "aiodns/__init__.py")),
        ]:
            node = await run_late(client, "file", {"action": action, "path": path, "content": ""})
            assert node.error.reason == "NOT_ALLOWED", (action, path)
        listing = await output_of(client, "file", {"action": "list", "path": "."})
    assert not [entry for entry in listing["entries"] if entry["name"].startswith("store.db")]


def test_a_hidden_folder_hides_its_content_but_not_its_namesakes(tmp_path):
    policy = Policy(workspace=tmp_path, hidden=(tmp_path / "secrets",))
    workspace = Workspace(policy, [tmp_path / "bin/tool"])
    for path in "secrets/KEY", "bin/tool":
        with pytest.raises(NotAllowedError):
            workspace.locate("path", path)
    assert workspace.locate("path", "secrets.md").name == "secrets.md"
