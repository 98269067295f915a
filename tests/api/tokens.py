"""Tokens, and stock clients that carry them."""

import uuid

import grpc
import pytest

from dagwire.v1 import access_pb2, engine_pb2, engine_pb2_grpc, worker_pb2


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


async def call(server, secret, rpc, **fields):
    """One unary call, on a channel of its own."""
    modules = (access_pb2, engine_pb2, worker_pb2)
    request = next(filter(None, (getattr(each, f"{rpc}Request", None) for each in modules)))
    async with grpc.aio.insecure_channel(server.address) as channel:
        method = getattr(engine_pb2_grpc.EngineServiceStub(channel), rpc)
        return await method(request(**fields), metadata=bearer(secret))


def bearer(secret):
    return [("authorization", f"Bearer {secret}")]


async def make_token(server, *roles, name="", namespace="", by="", request_id=""):
    """Gives its secret."""
    token = {
        "name": name or unique("token"),
        "namespace": namespace,
        "roles": [f"ROLE_{role.upper()}" for role in roles],
    }
    made = await call(server, by or server.token, "CreateToken", token=token, request_id=request_id)
    return made.secret


async def refusal(awaitable):
    """As `CODE: message`."""
    with pytest.raises(grpc.RpcError) as refused:
        await awaitable
    return f"{refused.value.code().name}: {refused.value.details()}"
