"""Settings of the process that suit running many nodes."""

import contextlib
import gc
import logging
import os
import resource
import sys
from dataclasses import replace
lazy import ctypes

from dagwire_server.base.limits import Limits

logger = logging.getLogger(__name__)

_OPEN_FILES = 262_144
_M_ARENA_MAX, _ARENAS = -8, 2


def allow_open_files() -> None:
    # Each running command holds a few descriptors, and the usual allowance is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def within_open_files(limits: Limits) -> Limits:
    """Calls may take half of the descriptors. The store, clients and commands need the rest."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 < allowed // 2 < limits.network_calls:
        return limits
    details = {"network_calls": allowed // 2, "open_files": allowed}
    logger.info("lowered network_calls to fit the limit on open files", extra=details)
    return replace(limits, network_calls=allowed // 2)


def limit_arenas() -> None:
    """glibc gives threads up to 8 heaps for each core, and each keeps what a large value left.

    Call it before threads start, since the heaps that exist stay in use.
    """
    is_ours_to_set = sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ
    if is_ours_to_set and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, _ARENAS)


def tune_interpreter() -> None:
    # A graph is a burst of objects without cycles, which the default thresholds scan over and over.
    # The middle generation stays small, since the loop stands still while one is scanned.
    gc.freeze()
    gc.set_threshold(50_000, 1, 200)
    # While a thread reads a large graph, each step of a small run waits this long for its turn.
    sys.setswitchinterval(0.0005)
