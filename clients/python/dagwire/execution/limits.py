"""The limits that hold for an attempt wherever it runs. The server adds its own to these."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, slots=True)
class AttemptLimits:
    value_bytes: int = 32 * MIB
    """Any one params, input or output, as JSON."""
    json_depth: int = 200
    stream_bytes: int = 32 * MIB
    """What one attempt may stream."""
    running_nodes: int = 256
    """The slots that all runs share. Pure and waiting nodes take none."""


def over_limit(what: str, size: int, limit: int, name: str) -> str:
    """The sentence that every refusal by a limit uses. `name` is the limit's field."""
    return f"{what} is {size:,}, over the limit of {limit:,} ({name})"


ID_CHARS = 200
"""Node ids, type names, graph names, request ids, label keys and label values."""
MESSAGE_CHARS = 4 * KIB
"""Error, progress and fault messages are cut to this."""
TRACEBACK_CHARS = 16 * KIB
METADATA_BYTES = 64 * KIB
CHUNK_CHARS = 64 * KIB
THREADS_PER_SLOT = 4
"""Blocking handlers that ignore a cancel keep their threads, though not their slots."""
WORKER_CAPACITY = 100_000
