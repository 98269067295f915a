"""The wall clock, and the ids that follow it."""

import secrets
import time


def now() -> int:
    """Unix microseconds. Timers are stored, so they need a clock that survives a restart."""
    return time.time_ns() // 1000


def new_run_id() -> str:
    """Ids sort by age, which keeps the store's indexes compact and orders its listings."""
    return f"{now():013x}{secrets.token_hex(6)}"
