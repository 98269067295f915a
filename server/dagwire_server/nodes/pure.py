"""The types that the core evaluates itself, with no handler and no slot."""

from dagwire.v1.events_pb2 import WAIT_KIND_TIMER
from dagwire_server.base.limits import DURATION_MS
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import Builtin, described, object_schema

NOOP = Builtin(
    TypeInfo(
        name="noop",
        description="Do nothing. Takes any params, and its output is null.",
        output_schema={"type": "null"},
        idempotent=True,
        evaluate=lambda params: None,
    )
)

VALUE = Builtin(
    TypeInfo(
        name="value",
        description="Give the params as the output, with their templates filled in.",
        idempotent=True,
        evaluate=lambda params: params,
    )
)

SLEEP = Builtin(
    TypeInfo(
        name="sleep",
        description="Wait, on a timer that survives a restart.",
        params_schema=object_schema(
            duration_ms=described(
                "number", "How long to wait, in milliseconds.", minimum=0, maximum=DURATION_MS
            )
        ),
        output_schema=object_schema(
            ["slept_ms"], slept_ms=described("number", "The duration that was asked for.")
        ),
        idempotent=True,
        evaluate=lambda params: {"slept_ms": params.get("duration_ms", 0)},
        wait=WAIT_KIND_TIMER,
    )
)
