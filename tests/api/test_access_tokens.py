import asyncio
import json

import grpc
import pytest

from dagwire.v1 import access_pb2, engine_pb2, engine_pb2_grpc, worker_pb2, worker_pb2_grpc
from dagwire_server.api.auth.secrets import derive_secret, hash_of
from dagwire_server.api.auth.token_cache import TokenCache
from dagwire_server.base.errors import UnauthenticatedError, UnavailableError
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.opening import open_database
from tests.api.tokens import bearer, call, make_token, refusal, unique
from tests.graphs import graph, node
from tests.harness import until


async def names(server, secret):
    tokens = (await call(server, secret, "ListTokens")).tokens
    return [(token.namespace, token.name) for token in tokens]


async def test_the_servers_own_token_is_a_nameless_admin_of_the_default_namespace(server):
    own = (await call(server, server.token, "GetCaller")).token
    assert own == access_pb2.Token(namespace="default", roles=[access_pb2.ROLE_ADMIN])


async def test_a_resend_gives_the_same_secret_until_the_token_is_revoked(server):
    name, request_id = unique("ci"), unique("request")

    def make(role="watch"):
        return make_token(server, role, name=name, request_id=request_id)

    (secret,) = {*await asyncio.gather(make(), make()), await make()}
    assert (await call(server, secret, "GetCaller")).token.name == name
    assert await refusal(make("admin")) == (
        f'ALREADY_EXISTS: request_id "{request_id}" was already used for other content'
    )
    assert "already a token" in await refusal(make_token(server, "watch", name=name))

    deletion = {"name": name, "request_id": unique("request")}
    await call(server, server.token, "DeleteToken", **deletion)
    successor = await make_token(server, "watch", name=name)
    await call(server, server.token, "DeleteToken", **deletion)
    assert "has since been revoked" in await refusal(make())
    assert (await refusal(call(server, secret, "GetCaller"))).startswith("UNAUTHENTICATED")
    assert (await call(server, successor, "GetCaller")).token.name == name
    stored = [server.query(f"SELECT * FROM {table}") for table in ("tokens", "idempotency")]
    assert name in repr(stored)
    assert not any(each in repr([stored, server.stderr]) for each in (secret, successor))


async def test_another_admin_learns_nothing_by_the_same_request_id(server):
    same = {"name": unique("ci"), "request_id": unique("request")}
    await make_token(server, "watch", **same)
    other = await make_token(server, "admin")
    assert "already a token" in await refusal(make_token(server, "watch", by=other, **same))


@pytest.mark.parametrize(
    ("token", "words"),
    [
        ({"name": ""}, "name is required"),
        ({"name": "ana "}, "begin or end with a space"),
        ({"name": "a\nb"}, "one line"),
        ({"name": "x" * 201}, "over the limit of 200"),
        ({"roles": []}, "one or more of: submit, watch, approve, work, admin"),
        ({"roles": [0]}, "one or more of"),
        ({"roles": [2, 77]}, "one or more of"),
        *(
            ({"namespace": name}, "up to 40 lower-case")
            for name in ("../up", "Upper", "a--b", "-a", "a_b", "a\n", "x" * 41)
        ),
    ],
)
async def test_a_bad_token_is_refused_with_the_reason(server, token, words):
    token = {"name": "fine", "roles": [access_pb2.ROLE_WATCH], **token}
    message = await refusal(call(server, server.token, "CreateToken", token=token))
    assert message.startswith("INVALID_ARGUMENT")
    assert words in message


async def test_only_the_servers_own_token_manages_other_namespaces(server):
    team = unique("team")
    team_admin = await make_token(server, "admin", name="boss", namespace=team)
    await make_token(server, "watch", name="a/b", by=team_admin)
    assert await names(server, team_admin) == [(team, "a/b"), (team, "boss")]
    assert (team, "boss") in await names(server, server.token)
    rest = await call(server, team_admin, "ListTokens", page_token=f"{team}/a/b")
    assert [token.name for token in rest.tokens] == ["boss"]

    default_admin = await make_token(server, "admin")
    assert {namespace for namespace, _ in await names(server, default_admin)} == {"default"}
    for attempt in (
        make_token(server, "admin", namespace=team, by=default_admin),
        make_token(server, "admin", namespace="default", by=team_admin),
        call(server, default_admin, "DeleteToken", name="boss", namespace=team),
    ):
        assert (await refusal(attempt)).startswith("PERMISSION_DENIED")
    await call(server, team_admin, "DeleteToken", name="boss")
    assert (team, "boss") not in await names(server, server.token)


async def read_to_the_end(stream):
    while await stream.read() is not grpc.aio.EOF:
        pass


async def test_revoking_a_token_ends_its_streams_and_its_waits(server, client):
    name = unique("leaver")
    metadata = bearer(await make_token(server, "submit", "work", name=name))
    plan = json.dumps(graph(node("a", "gate"), name=name))
    hello = {"worker_id": name, "connection": 1, "capacity": 1, "types": [{"name": name}]}
    async with grpc.aio.insecure_channel(server.address) as channel:
        engine = engine_pb2_grpc.EngineServiceStub(channel)
        idle = engine.WatchEvents(engine_pb2.WatchEventsRequest(name="none"), metadata=metadata)
        work = worker_pb2_grpc.WorkerServiceStub(channel).Work(metadata=metadata)
        await work.write(worker_pb2.WorkRequest(hello=hello))
        await asyncio.gather(idle.read(), work.read())
        submission = engine_pb2.SubmitGraphRequest(document=plan, wait=True)
        waiting = engine.SubmitGraph(submission, metadata=metadata)
        started = await until(client.watch(name=name, from_start=True), "node_started")

        await call(server, server.token, "DeleteToken", name=name)
        for open_call in (read_to_the_end(idle), read_to_the_end(work), waiting):
            assert await refusal(open_call) == "UNAUTHENTICATED: the token has been revoked"
    assert (await client.get(started.run_id)).status == "running"
    await client.cancel(started.run_id)


class CountingKeyring:
    """Stands between one replica's grants and the keyring that all replicas share."""

    def __init__(self, shared):
        self.shared, self.readings, self.fails = shared, 0, False

    async def list_tokens(self):
        self.readings += 1
        if self.fails:
            raise StoreError("down")
        return await self.shared.list_tokens()


@pytest.fixture
async def grants(tmp_path):
    database = await open_database(str(tmp_path / "store.db"))
    grants = TokenCache(CountingKeyring(database.token_store), "own")
    following = asyncio.create_task(grants.follow_forever())
    yield grants
    following.cancel()
    await database.close()


async def test_a_flood_of_wrong_tokens_shares_one_reading(grants):
    wrong = [derive_secret("guess", b"%d" % number) for number in range(200)]
    errors = await asyncio.gather(*map(grants.find, wrong), return_exceptions=True)
    assert {type(error) for error in errors} == {UnauthenticatedError}
    assert grants.token_store.readings <= 2  # The other one may be the regular poll's.


async def test_while_the_store_fails_known_tokens_work_and_others_are_to_try_again(grants):
    secret = derive_secret("key", b"known")
    record = TokenRecord("default", "known", 4, hash_of(secret), 1)
    await grants.token_store.shared.save_token(record, IdempotencyRecord("", b""))
    await grants.find(secret)
    grants.token_store.fails = True
    with pytest.raises(UnavailableError):
        await grants.find(derive_secret("key", b"new"))
    assert (await grants.find(secret)).token.name == "known"
