import json

import aiohttp
import pytest

from tests.api.http.clients import ENGINE


async def revoke(http, holder):
    token = (await holder.call("GetCaller")).json["token"]
    await http.call("DeleteToken", name=token["name"], namespace=token["namespace"])


@pytest.mark.parametrize(
    ("rpc", "fields"),
    [
        ("CreateToken", {"token": {"name": "late", "roles": ["ROLE_ADMIN"]}}),
        ("DeleteToken", {"name": "another"}),
        ("ListTokens", {}),
    ],
)
async def test_a_token_call_whose_body_comes_after_the_revocation_is_refused(
    http, alone, rpc, fields
):
    async def body():  # The server asks for it only once it has accepted the headers.
        await revoke(http, alone)
        yield json.dumps(fields).encode()

    headers = {"content-type": "application/json"}
    answer = await alone.request("POST", f"/{ENGINE}/{rpc}", headers, data=body(), expect100=True)

    assert (answer.status, answer.json["message"]) == (401, "the token has been revoked")


async def test_a_listing_of_tasks_is_broken_off_when_its_token_is_revoked(http, alone):
    # Far more than the sockets hold, so the server is still writing it.
    tasks = [{"id": f"t{n}", "type": "value", "params": "${{ input.text }}"} for n in range(40)]
    graph = {"input": {"text": "x" * 500_000}, "output": 1, "tasks": tasks}
    await alone.call(
        "SubmitGraph", document=json.dumps(graph | {"labels": {"execgo": "tasks"}}), wait=True
    )

    async with alone.session() as session:
        listing = await session.get("/tasks")
        await revoke(http, alone)

        with pytest.raises(aiohttp.ClientPayloadError):
            await listing.read()
