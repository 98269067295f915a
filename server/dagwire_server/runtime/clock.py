"""The wall clock, and the ids that follow it."""

import secrets
import time

from dagwire_server.store.interface import run_id_prefix


def now() -> int:
    """Unix microseconds. Timers are stored, so they need a clock that survives a restart."""
    return time.time_ns() // 1000


def new_run_id() -> str:
    return run_id_prefix(now()) + secrets.token_hex(6)
