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
