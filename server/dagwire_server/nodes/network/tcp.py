"""The `tcp` type."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import DURATION_MS
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.network.addresses import (
    Address,
    AddressRules,
    format_endpoint,
    parse_endpoint,
)
from dagwire_server.nodes.network.lookup import addresses_of, cause_of

DEFAULT_TIMEOUT_MS = 5000

_TCP = TypeInfo(
    name="tcp",
    waits_on_network=True,
    description="Check that a TCP port accepts connections. The node fails if it does not.",
    params_schema=object_schema(
        ["address"],
        address=described("string", "host:port, or [IPv6]:port."),
        timeout_ms=described(
            "number",
            f"How long to try. Absent or 0, it is {DEFAULT_TIMEOUT_MS}.",
            minimum=0,
            maximum=DURATION_MS,
        ),
    ),
    output_schema=object_schema(
        ["ok", "address"],
        ok=described("boolean", "Always true."),
        address=described("string", "As it was given."),
    ),
    idempotent=True,
)


def tcp_type(rules: AddressRules) -> Builtin:
    def check(params: Json) -> None:
        if (address := known(params, "address")) is not None:
            rules.check("address", *_parse(address))

    async def run(ctx: NodeContext) -> Json:
        host, port = _parse(ctx.params["address"])
        try:
            async with asyncio.timeout((ctx.params.get("timeout_ms") or DEFAULT_TIMEOUT_MS) / 1000):
                found = await addresses_of(host) if isinstance(host, str) else [str(host)]
                await _reach_any(rules.choose("address", host, port, found), port)
        except OSError as error:
            message = f"cannot connect to {format_endpoint(host, port)}: {cause_of(error)}"
            raise NodeError(message) from error
        return {"ok": True, "address": ctx.params["address"]}

    return Builtin(replace(_TCP, review=review_by(check)), run)


def _parse(address: str) -> tuple[Address | str, int]:
    try:
        host, port = parse_endpoint(address)
        if port is None:
            raise ValueError("it has no port")
    except ValueError as error:
        raise ObjectionError("address", f"invalid address: {error}", "write host:port") from error
    return host, port


async def _reach_any(addresses: Sequence[str], port: int) -> None:
    """Try all at once, so that an address that drops packets cannot use up the others' time."""
    attempts = [asyncio.create_task(_reach(address, port)) for address in addresses]
    failures = []
    try:
        for attempt in asyncio.as_completed(attempts):
            if (failure := await attempt) is None:
                return
            failures.append(failure)
        raise failures[-1]
    finally:
        for task in attempts:
            task.cancel()


async def _reach(address: str, port: int) -> OSError | None:
    loop = asyncio.get_running_loop()
    try:
        transport, _ = await loop.create_connection(asyncio.Protocol, address, port)
    except OSError as error:
        return error
    transport.close()
    return None
