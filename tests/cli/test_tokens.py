import json
from uuid import uuid4

from tests.sdk.graphs import one


def test_a_secret_is_printed_alone_and_once(remote):
    name = uuid4().hex

    (secret,) = remote("token", "create", name, "--role", "watch,work").stdout.splitlines()

    named = {"DAGWIRE_TOKEN": secret}
    me = json.loads(remote("whoami", "--json", env=named).stdout)
    assert (me["name"], me["namespace"], me["roles"]) == (name, "default", ["watch", "work"])
    listing = remote("token", "list").stdout
    assert name in listing
    assert secret not in listing
    assert remote("token", "delete", name).returncode == 0
    assert "revoked" in remote("whoami", env=named).stderr


async def test_a_run_asks_at_the_terminal_in_the_tokens_name(remote, client):
    token = await client.create_token(uuid4().hex, ["submit", "approve"])
    remote.env["DAGWIRE_TOKEN"] = token.secret
    graph = one("human", params={"prompt": "Ship?", "approvers": [token.name]})

    terminal = remote.on_terminal("run", graph)
    terminal.answer("[y/n]", "y\n")

    assert terminal.wait_for(f"approved by {token.name}")
    assert terminal.finish() == 0


async def test_the_role_start_runs_a_template_and_then_reads_and_cancels_it(remote, client):
    await client.save_template(name := uuid4().hex, one("human", params={"prompt": "Ship?"}))
    remote.env["DAGWIRE_TOKEN"] = (await client.create_token(name, "start")).secret

    started = remote("run", "--template", name, "--json")

    run_id = json.loads(started.stdout)["run_id"]
    assert started.returncode == 3
    assert "Ship?" in remote("get", run_id).stdout
    assert remote("cancel", run_id).returncode == 0
    assert "cancelled" in "".join([(seen := remote("watch", run_id)).stdout, seen.stderr])
