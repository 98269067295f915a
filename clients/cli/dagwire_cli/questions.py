"""Puts a run's requests to the person at the terminal, one at a time."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any

import msgspec

import dagwire
from dagwire import Approval, Event, EventKind, RunDetails
from dagwire.local import user_name
from dagwire_cli import keyboard, terminal
from dagwire_cli.first_of import first_of
from dagwire_cli.views import approvals, node_types
from dagwire_cli.views.text import answer_text, indented, why

_DECISION = re.compile(r"(?:(?P<yes>y|yes)|n|no)\s*(?::\s*(?P<comment>.*))?", re.IGNORECASE)
_WAKING_KINDS: tuple[EventKind, ...] = ("human_approval_request", "workflow_paused")
"""After these there may be something to ask, or nothing more to wait for."""
_CLOSING_KINDS: tuple[EventKind, ...] = ("human_approval_response", "node_failed", "node_cancelled")


class Questions:
    """Nobody else can reach an engine that `is_private`. `screen` makes way for a question."""

    def __init__(
        self,
        client: dagwire.AsyncClient,
        run_id: str,
        *,
        is_private: bool,
        screen: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        self._client = client
        self._run_id = run_id
        self._is_private = is_private
        self._screen = screen

    async def ask_all(self) -> None:
        """Return when there can be nothing more to ask, or input has ended."""
        approver = ""
        if not self._is_private:
            token = await self._client.whoami()
            if {"approve", "admin"}.isdisjoint(token.roles):
                return
            approver = token.name or user_name()
        with suppress(EOFError):
            while True:
                run = await self._client.get(self._run_id, nodes=False)
                async with aclosing(self._client.approvals(run.id, approver)) as requests:
                    request = await anext(requests, None)
                if request is not None:
                    async with self._screen():
                        await self._ask_while_open(request, run.last_sequence)
                elif await self._is_over(run):
                    return
                else:
                    await self._next_event(run.last_sequence, _WAKING_KINDS)

    async def _is_over(self, run: RunDetails) -> bool:
        if run.status != "waiting":
            return run.ended_at is not None or (self._is_private and run.status == "paused")
        async with aclosing(self._client.approvals(run.id)) as requests:
            if await anext(requests, None) is not None:
                return False
        # It is open and idle, unless somebody answered its last request just now.
        return (await self._client.get(run.id, nodes=False)).last_sequence == run.last_sequence

    async def _ask_while_open(self, request: Approval, after: int) -> None:
        keyboard.discard_typed()
        terminal.write_errors(approvals.question(request))
        closing = asyncio.create_task(self._next_event(after, _CLOSING_KINDS, request.node_id))
        try:
            await first_of(self._ask(request), asyncio.shield(closing))
            if event := await closing:
                terminal.write_errors([*indented(_how_it_closed(event)), ""])
        finally:
            closing.cancel()

    async def _ask(self, request: Approval) -> None:
        while True:
            decision = _DECISION.fullmatch(await keyboard.read_line("  Approve? [y/n] "))
            if decision is None:
                terminal.write_errors(
                    ['  Type y or n. To add a comment: "n: too risky". To answer later, Ctrl-D.']
                )
                continue
            respond = self._client.approve if decision["yes"] else self._client.reject
            try:
                await respond(
                    request.run_id,
                    request.node_id,
                    approval_id=request.approval_id,
                    comment=decision["comment"] or "",
                    by=await _ask_name(request.approvers) if self._is_private else None,
                    data=await _ask_data(request.schema) if decision["yes"] else None,
                )
            except (dagwire.InvalidRequestError, dagwire.PermissionDeniedError) as refusal:
                terminal.write_errors(indented(f"refused: {refusal}"))
                continue
            except dagwire.ConflictError:  # It has just closed, and its event says how.
                pass
            return

    async def _next_event(
        self, after: int, kinds: tuple[EventKind, ...], node_id: str | None = None
    ) -> Event | None:
        """Give None if the run ends first."""
        async with aclosing(self._client.watch(self._run_id, after, kinds=kinds)) as events:
            async for event in events:
                if node_id in (None, event.node_id):
                    return event
        return None


def _how_it_closed(event: Event) -> str:
    if event.kind == "human_approval_response":
        return answer_text(event)
    return f"no longer asked: {why(event.error) or event.message}"


async def _ask_name(approvers: list[str]) -> str | None:
    if not approvers or user_name() in approvers:
        return None
    return await keyboard.read_line(f"  Who answers? [{'/'.join(approvers)}] ")


async def _ask_data(schema: Any) -> Any:
    """Ask for each field that the schema names. The server validates the result."""
    match schema:
        case None:
            return None
        case {"properties": dict(fields)} if fields:
            required = schema.get("required", ())
            data = {}
            for name in {**fields, **dict.fromkeys(required)}:
                field = fields.get(name, True)
                about = node_types.summary(field, name in required)
                if text := await keyboard.read_line(f"  {name} [{about}]: "):
                    data[name] = _typed_value(text, field)
            return data
    text = await keyboard.read_line(f"  data [JSON that fits {terminal.to_json(schema)}]: ")
    return _typed_value(text, schema) if text else None


def _typed_value(text: str, schema: Any) -> Any:
    """Text needs no quotes, and stays text where the schema wants that: 007 is not a number."""
    match schema:
        case {"type": "string"} | {"type": ["string", "null"] | ["null", "string"]}:
            return text
        case {"enum": list(choices)} if text in choices:
            return text
    try:
        return msgspec.json.decode(text)
    except ValueError, RecursionError:
        return text
