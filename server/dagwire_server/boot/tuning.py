"""Settings of the process that suit running many nodes."""

import contextlib
import gc
import resource
import sys

_OPEN_FILES = 65_536


def allow_open_files() -> None:
    # Each running command holds a few descriptors, and the usual allowance is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def tune_interpreter() -> None:
    # A graph is a burst of objects without cycles, which the default thresholds scan over and over.
    # The middle generation stays small, since the loop stands still while one is scanned.
    gc.freeze()
    gc.set_threshold(50_000, 1, 200)
    # While a thread reads a large graph, each step of a small run waits this long for its turn.
    sys.setswitchinterval(0.0005)
