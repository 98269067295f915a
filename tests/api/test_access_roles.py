import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2

from dagwire.v1 import access_pb2, blobs_pb2, engine_pb2, worker_pb2
from dagwire_server.api.auth.roles import check_role
from dagwire_server.base.errors import NotPermittedError
from tests.api.tokens import bearer, call, make_token, unique

PATHS = {
    rpc.name: f"/{service.full_name}/{rpc.name}"
    for module in (engine_pb2, worker_pb2, blobs_pb2, reflection_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
}
ANYBODY = {"GetCaller", "ServerReflectionInfo", "DownloadBlob"}
READING = ANYBODY | {
    *("ValidateGraph", "WatchEvents", "GetRun", "ListRuns", "ReadOutput", "ListNodeTypes"),
    *("ListApprovals", "GetTemplate", "ListTemplates", "ListSchedules", "ListWorkers"),
    "GetNode",
}
CONTROLLING = {
    *("SubmitGraph", "ExtendGraph", "CancelRun", "CancelNode", "PauseRun", "ResumeRun"),
    *("RetryRun", "ForkRun", "SaveTemplate", "DeleteTemplate", "SaveSchedule", "DeleteSchedule"),
    "UploadBlob",
}
MANAGING = {"DeleteRun", "DeleteNodeType", "CreateToken", "ListTokens", "DeleteToken"}
ALLOWED = {
    # Its other calls need a template or a run of its own, which an empty request does not name.
    "start": ANYBODY | {"UploadBlob"},
    "start watch": READING | {"UploadBlob"},
    "watch": READING,
    "submit": READING | CONTROLLING,
    "approve": READING | {"RespondApproval"},
    "work": ANYBODY | {"Work", "UploadBlob"},
    "approve work": READING | {"RespondApproval", "Work", "UploadBlob"},
    "admin": READING | CONTROLLING | MANAGING | {"RespondApproval", "Work"},
}


async def outcomes(raw, metadata):
    """The status of each RPC, for an empty request."""
    codes = {}
    for name, path in PATHS.items():
        stream = raw.channel.unary_stream(path)(b"", metadata=metadata)
        try:
            await stream.read()
            codes[name] = "OK"
        except grpc.RpcError as error:
            codes[name] = error.code().name
        stream.cancel()
    return codes


def test_the_table_here_has_every_rpc():
    assert ALLOWED["admin"] == PATHS.keys()


@pytest.mark.parametrize("roles", ALLOWED)
async def test_a_token_makes_the_calls_of_its_roles_and_no_other(server, raw, roles):
    codes = await outcomes(raw, bearer(await make_token(server, *roles.split())))
    assert {name for name, code in codes.items() if code != "PERMISSION_DENIED"} == ALLOWED[roles]
    assert not {"UNAUTHENTICATED", "UNIMPLEMENTED", "INTERNAL"} & {*codes.values()}


@pytest.mark.parametrize(
    "header", [None, "Bearer wrong", "Bearer ", "test-token", "Basic test-token"]
)
async def test_every_call_needs_a_token(raw, header):
    codes = await outcomes(raw, [("authorization", header)] if header else [])
    assert {*codes.values()} == {"UNAUTHENTICATED"}


def test_an_rpc_that_has_no_roles_is_refused_even_to_an_admin():
    with pytest.raises(NotPermittedError, match="no role may call Novelty"):
        check_role(access_pb2.Token(roles=[access_pb2.ROLE_ADMIN]), "Novelty")


async def test_a_named_token_answers_in_its_own_name(server, client):
    name = unique("approver")
    run = await client.run({"nodes": [{"id": "ask", "type": "human", "params": {"prompt": "?"}}]})
    secret = await make_token(server, "approve", name=name)
    answer = {"decision": "DECISION_APPROVE", "responder": "another", "request_id": name}
    await call(server, secret, "RespondApproval", run_id=run.id, node_id="ask", **answer)
    assert (await client.get(run.id)).nodes["ask"].output["by"] == name
