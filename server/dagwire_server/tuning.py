"""Settings of the process that suit running many nodes."""

import contextlib
import gc
import resource

_OPEN_FILES = 65_536


def allow_open_files() -> None:
    # Each running command holds a few descriptors, and the usual allowance is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def tune_collector() -> None:
    # A graph is a burst of objects without cycles, which the default thresholds scan over and over.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
