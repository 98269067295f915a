"""The bounds of the role `start`: the latest saved templates, and the runs that it started."""

import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any

from google.protobuf.descriptor import MethodDescriptor

from dagwire.v1 import access_pb2, engine_pb2
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.rpc import fields
from dagwire_server.base.errors import NotPermittedError
from dagwire_server.runtime.engine import Engine
from dagwire_server.runtime.services.submission import STARTER
from dagwire_server.runtime.watch.bus import unknown_run


def starter_of(token: access_pb2.Token) -> str:
    if access_pb2.ROLE_START not in token.roles:
        return ""
    return f"{token.name}@{token.create_unix_micros}"


def request_id(request: fields.Mutation, caller: Caller) -> str:
    """A starter's ids are its own, so it can neither rejoin another's run nor take its id first.

    No client can send one like it, since theirs hold no line break.
    """
    given = fields.request_id(request)
    return f"start\n{caller.starter}\n{given}" if given and caller.only_starts else given


def confine(
    rpc: MethodDescriptor, method: Callable[[Any], Any], engine: Engine, caller: Caller
) -> Callable[[Any], Any]:
    """The same method, for a caller that only the role `start` lets call it."""

    async def check(request: Any) -> None:
        if isinstance(request, engine_pb2.SubmitGraphRequest):
            _check_submission(request)
        elif not request.run_id:
            raise NotPermittedError(
                "the role start reaches only the runs that its token started: give a run_id"
            )
        else:
            # Only the server's own labels are trusted, since a graph can set any label.
            origin = (await engine.history.view(request.run_id)).spec.origin
            if origin.get(STARTER) != caller.starter:
                raise unknown_run(request.run_id)

    async def call(request: Any) -> Any:
        await check(request)
        return await method(request)

    async def stream(request: Any) -> AsyncGenerator[Any]:
        await check(request)
        async with contextlib.aclosing(method(request)) as responses:
            async for response in responses:
                yield response

    return stream if rpc.server_streaming else call


def _check_submission(request: engine_pb2.SubmitGraphRequest) -> None:
    if not request.HasField("template"):
        raise NotPermittedError(
            "the role start submits only saved templates: name one, or use the role submit"
        )
    if request.HasField("dry_run"):
        raise NotPermittedError(
            "a dry run passes its own approvals, so it needs the role submit: leave out dry_run"
        )
