"""The graph document, for type checkers.

scripts/generate-sdk-types writes this file. Do not edit it.
"""

# ruff: noqa: UP013

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

RetryDict = TypedDict(
    "RetryDict",
    {
        "count": int,
        "delay": float | str,
        "max_delay": float | str | None,
    },
    total=False,
)
CacheDict = TypedDict(
    "CacheDict",
    {
        "ttl": float | str,
    },
    total=False,
)
ConcurrencyDict = TypedDict(
    "ConcurrencyDict",
    {
        "key": str,
        "limit": int,
    },
    total=False,
)
RateDict = TypedDict(
    "RateDict",
    {
        "key": str,
        "per_second": float,
    },
    total=False,
)
NodeDict = TypedDict(
    "NodeDict",
    {
        "id": str,
        "type": str,
        "label": str,
        "annotations": Mapping[str, Any] | None,
        "params": Any,
        "depends_on": Sequence[str] | str,
        "if": str | bool | None,
        "join": Literal["all", "always", "any"],
        "finally": bool,
        "retry": int | RetryDict | None,
        "timeout": float | str,
        "allow_failure": bool,
        "idempotent": bool | None,
        "for_each": Sequence[Any] | str | None,
        "max_parallel": int,
        "until": str | bool | None,
        "max_iterations": int | None,
        "on_max": Literal["complete", "fail"],
        "cache": CacheDict | None,
        "concurrency": ConcurrencyDict | None,
        "rate": RateDict | None,
        "priority": int,
    },
    total=False,
)
EdgeDict = TypedDict(
    "EdgeDict",
    {
        "source": str,
        "target": str,
        "condition": str | bool | None,
        "on": Literal["completed", "failed", "rejected"],
    },
    total=False,
)
BudgetDict = TypedDict(
    "BudgetDict",
    {
        "tokens": int | None,
        "cost": float | None,
        "nodes": int | None,
    },
    total=False,
)
GraphDict = TypedDict(
    "GraphDict",
    {
        "name": str,
        "labels": Mapping[str, str],
        "input": Mapping[str, Any] | None,
        "input_schema": Mapping[str, Any] | None,
        "nodes": Sequence[NodeDict],
        "edges": Sequence[EdgeDict],
        "output": Any,
        "fail_fast": bool,
        "deadline": float | str,
        "budget": BudgetDict | None,
        "open": bool,
        "idle_timeout": float | str | None,
    },
    total=False,
)
type GraphKey = Literal[
    "name",
    "labels",
    "input",
    "input_schema",
    "nodes",
    "edges",
    "output",
    "fail_fast",
    "deadline",
    "budget",
    "open",
    "idle_timeout",
    "$schema",
    "tasks",
]
