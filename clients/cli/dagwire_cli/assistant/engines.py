"""The engine behind the tools: a server, or one in this process that a person can reach too."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import dagwire
from dagwire_cli.assistant.outputs import LastOutput
from dagwire_cli.engine import EngineOptions, Target
from dagwire_cli.temporary_store import TemporaryStore
from dagwire_server.nodes.policy import Policy

_GRACE_SECONDS = 1
"""Short, since hosts kill a server a few seconds after they have closed its input."""
_CLEAN_UP_SECONDS = 20
"""For `finally` nodes. A host with less patience ends the wait with a signal."""
_RESTART_ADVICE = re.compile(r"start the server(, or the worker that serves it,)? with")


@dataclass(frozen=True)
class Engine:
    client: dagwire.AsyncClient
    flags: list[str]
    """The flags with which a person's command reaches the same engine."""
    lifetime: str
    """Tells the assistant what becomes of an unfinished run when the session ends."""
    last_output: LastOutput = field(default_factory=LastOutput)
    is_embedded: bool = False

    def reword(self, advice: str) -> str:
        """An embedded engine has no server to start: its flags are those of `dagwire mcp`."""
        ours = "ask the person to have the host start `dagwire mcp` with"
        return _RESTART_ADVICE.sub(ours, advice) if self.is_embedded else advice


@asynccontextmanager
async def on_server(target: Target) -> AsyncIterator[Engine]:
    async with target.connect() as client:
        yield Engine(client, target.flags(), "Runs go on after this session ends.")


@asynccontextmanager
async def embedded(
    options: EngineOptions, policy: Policy, store: Path | None
) -> AsyncIterator[Engine]:
    """It takes the token that a server would, which the person's own commands find."""
    from dagwire_server.base import logs
    from dagwire_server.boot import app
    from dagwire_server.boot.namespace_config import NamespaceConfigs

    lifetime = (
        "Runs move, and can be answered, only while a session is open. A later session goes on "
        "with them, and gives new commands for answering."
        if store
        else "Runs are cancelled and forgotten when this session ends."
    )
    with TemporaryStore() as temporary:
        config = options.config(
            store or temporary.path,
            policy,
            listen=f"unix:{temporary.path.with_name('socket')}",
            token=os.environ.get("DAGWIRE_TOKEN", "").strip(),
            grace_seconds=_GRACE_SECONDS,
        )
        provisions = NamespaceConfigs(config)
        logs.log_as_text(provisions.all_secrets)
        async with (
            app.running(config, provisions) as server,
            dagwire.AsyncClient(server.address, token=server.token) as client,
        ):
            try:
                yield Engine(client, ["--server", server.address], lifetime, is_embedded=True)
            finally:
                if not store:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(_cancel_unfinished(client), _CLEAN_UP_SECONDS)


async def _cancel_unfinished(client: dagwire.AsyncClient) -> None:
    """Nobody can go on with them, so this is the last chance for their `finally` nodes."""
    unfinished = [run.id async for run in client.list() if not run.ended_at]
    for run_id in unfinished:
        with suppress(dagwire.ConflictError):  # It has just ended by itself.
            await client.cancel(run_id, reason="the assistant's session ended")
    for run_id in unfinished:
        await client.wait(run_id)
