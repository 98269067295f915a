"""The runs that a kept store has: where each is left, and how it must end in a later version."""

from typing import Any, NamedTuple

from tests.graphs import edge, graph, node

LARGE = 300_000
CENTURY = "36500d"
HELD = {"name": "later"}
"""The params of a `gate` that only the later version opens."""
TEMPLATE = graph(node("a", "value", "${{ input.n }}"), input={"n": 1})
CACHED = graph(node("a", "echo", {"n": 10**30, "text": "\0é😀"}, cache={"ttl": CENTURY}))


class Case(NamedTuple):
    graph: dict
    left_at: tuple
    """The kind of the event, and perhaps its node, after which the run stands still."""
    status: str
    result: Any = None
    """The output of a run that completes, and the error's reason of one that fails."""


def held(node_id="held", **fields):
    return node(node_id, "gate", HELD, **{"idempotent": True, **fields})


def ask(node_id="ask", **fields):
    return node(node_id, "human", {"prompt": "Go on?", "approvers": ["ada"]}, **fields)


def _inside(*nodes, **fields):
    body = graph(*nodes, input={"n": 0}, output="${{ input.n }}")
    return node("a", "graph", {"graph": body, "input": {"n": fields.pop("n")}}, **fields)


_ASKED = ("workflow_paused",)
_SECOND = {"attempt": 2}
_KEY = {"concurrency": {"key": "only"}, "rate": {"key": "pace", "per_second": 1000}}

CASES = {
    "completed": Case(
        graph(
            node("talk", "talk", {"chunks": ["a", "b"]}),
            node("report", "context"),
            node("spend", "spend", {"input_tokens": 3}),
            node("skipped", if_="false"),
            output=1,
        ),
        ("workflow_completed",),
        "completed",
        1,
    ),
    "cached": Case(
        CACHED, ("workflow_completed",), "completed", {"a": CACHED["nodes"][0]["params"]}
    ),
    "failed": Case(
        graph(node("a", "fail"), node("b", depends_on="a")),
        ("workflow_failed",),
        "failed",
        "FAILED",
    ),
    "cancelled": Case(graph(held()), ("node_started",), "cancelled"),
    "stopping": Case(
        graph(held(), held("tidy", depends_on="held", finally_=True)),
        ("node_started",),
        "cancelled",
    ),
    "paused": Case(
        graph(ask(), node("b", "value", 2, depends_on="ask")), _ASKED, "completed", {"b": 2}
    ),
    "retried": Case(
        graph(node("a", "fail", {"times": 1}), ask(depends_on="a"), output="${{ nodes.a.output }}"),
        ("workflow_failed",),
        "completed",
        _SECOND,
    ),
    "idempotent": Case(
        graph(held(), deadline=CENTURY), ("node_started",), "completed", {"held": _SECOND}
    ),
    "at most once": Case(graph(held(idempotent=False)), ("node_started",), "failed", "INTERRUPTED"),
    "asking": Case(
        graph(
            ask("first"),
            ask(timeout=CENTURY),
            node("no"),
            edges=[edge("first", "ask"), edge("ask", "no", on="rejected")],
            output="${{ [nodes.first.output.by, nodes.ask.output.by, nodes.no.status] }}",
        ),
        _ASKED,
        "completed",
        ["ada", "ada", "skipped"],
    ),
    "large": Case(
        graph(
            node("big", "big", {"size": LARGE}),
            ask(depends_on="big"),
            output="${{ length(nodes.big.output) }}",
        ),
        _ASKED,
        "completed",
        LARGE,
    ),
    "fan": Case(
        graph(
            _inside(ask(if_="input.n == 2"), n="${{ item }}", for_each=[1, 2, 3], max_parallel=1)
        ),
        _ASKED,
        "completed",
        {"a": [1, 2, 3]},
    ),
    "loop": Case(
        graph(_inside(ask(if_="input.n == 1"), n="${{ iteration }}", until="$ == 2")),
        _ASKED,
        "completed",
        {"a": 2},
    ),
    "saved sub-graph": Case(
        graph(
            ask(), node("a", "graph", {"template": "saved", "input": {"n": 7}}, depends_on="ask")
        ),
        _ASKED,
        "completed",
        {"a": {"a": 7}},
    ),
    "agent": Case(
        graph(
            node(
                "a",
                "agent",
                {"prompt": "Go.", "tools": ["echo", "gate"]},
            )
        ),
        ("node_started", "a/turn-1-call-0"),
        "completed",
        {"a": {"text": "Done.", "turns": 3}},
    ),
    "open": Case(graph(open=True, idle_timeout=0), _ASKED, "completed", {"added": 5}),
    "at a worker": Case(
        graph(node("a", "far", priority=1, **_KEY), node("b", "echo", 2, **_KEY)),
        ("node_queued", "b"),
        "completed",
        {"a": "kept", "b": 2},
    ),
    "timers": Case(
        graph(
            node("nap", "sleep", {"duration_ms": 5000}),
            node("a", "fail", {"times": 1}, retry={"count": 1, "delay": 4000}),
            output="${{ nodes.a.output }}",
        ),
        ("node_retrying",),
        "completed",
        _SECOND,
    ),
}
