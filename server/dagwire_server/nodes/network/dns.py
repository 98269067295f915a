"""The `dns` type."""

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.values import Json, quote
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.network.addresses import parse_host
from dagwire_server.nodes.network.lookup import addresses_of

_RECORDS = ("ip", "txt", "cname")


async def _run(ctx: NodeContext) -> Json:
    name, record = ctx.params["name"], ctx.params.get("record", "ip").lower()
    host = _parse(name)
    answer = {"addrs": await addresses_of(host)} if record == "ip" else await _query(host, record)
    return {"name": name, "record": record, **answer}


def _check(params: Json) -> None:
    if (name := known(params, "name")) is not None:
        _parse(name)


def _parse(name: str) -> str:
    try:
        return str(parse_host(name))
    except ValueError as error:
        raise ObjectionError(
            "name", f"invalid name: {error}", "give a bare name, such as example.com"
        ) from error


async def _query(name: str, record: str) -> dict[str, Json]:
    # Imported on first use, which spares every start of the server the time.
    import dns.asyncresolver
    import dns.exception

    try:
        if record == "cname":
            # Asking for an address makes the resolver follow the chain to its end.
            answer = await dns.asyncresolver.resolve(name, "A", raise_on_no_answer=False)
            return {"cname": answer.canonical_name.to_text()}
        answer = await dns.asyncresolver.resolve(name, "TXT")
    except dns.exception.DNSException as error:
        raise NodeError(f"cannot resolve {quote(name)}: {error}") from error
    return {"txt": [b"".join(each.strings).decode(errors="replace") for each in answer]}


_STRINGS = {"type": "string"}
DNS = Builtin(
    TypeInfo(
        name="dns",
        waits_on_network=True,
        description="Look up a name's addresses, its TXT records or its canonical name.",
        params_schema=object_schema(
            ["name"],
            name=described("string", "The name to look up."),
            record=described(
                "string",
                "What to ask for. The default is ip.",
                enum=[*_RECORDS, *map(str.upper, _RECORDS)],
            ),
        ),
        output_schema=object_schema(
            ["name", "record"],
            name=described("string", "As it was given."),
            record=described("string", "What was asked for.", enum=list(_RECORDS)),
            addrs=described("array", "For ip: the IPv4 and IPv6 addresses.", items=_STRINGS),
            txt=described("array", "For txt: one string for each record.", items=_STRINGS),
            cname=described("string", "For cname: the canonical name, with its final dot."),
        ),
        idempotent=True,
        review=review_by(_check),
    ),
    _run,
)
