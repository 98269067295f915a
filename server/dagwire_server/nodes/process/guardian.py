"""A program that kills what nodes leave behind, even when the server itself is killed.

It is run by path with the name of the marker variable, and uses only the standard library.
On stdin it hears `ATTEMPT GROUP` when an attempt has started and `ATTEMPT` when it has ended.
Attempts are numbered in the order of their starts. The end of stdin is the end of the server.
"""

import glob
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

SWEEP_SECONDS = 0.2
"""How long ended attempts gather before one pass over all processes serves them all."""


def kill_group(group: int) -> None:
    # macOS answers EPERM for a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def sweep(marker: str, has_ended: Callable[[int], bool]) -> bool:
    """Kill the processes that carry an ended attempt's marker, and say if there were any."""
    pattern = re.compile(rb"%b=(\d+)" % marker.encode())
    found = False
    for path in glob.glob("/proc/[0-9]*/environ"):
        with suppress(OSError), open(path, "rb", buffering=0) as environment:
            match = pattern.search(environment.readall())
            if match and has_ended(int(match[1])):
                os.kill(int(path.split("/")[2]), signal.SIGKILL)
                found = True
    return found


def sweep_until_clean(marker: str, has_ended: Callable[[int], bool]) -> None:
    """One clean pass is not proof: a process shows no environment in the middle of an exec."""
    clean_passes = 0
    while clean_passes < 2:
        clean_passes = 0 if sweep(marker, has_ended) else clean_passes + 1
        time.sleep(0.005)


def guard(marker: str) -> None:
    groups: dict[int, int] = {}
    newest = 0
    sweep_at: float | None = None
    unfinished_line = b""

    def has_ended(attempt: int) -> bool:
        return attempt <= newest and attempt not in groups

    while True:
        wait = None if sweep_at is None else max(0, sweep_at - time.monotonic())
        if select.select([sys.stdin], [], [], wait)[0]:
            if not (heard := os.read(sys.stdin.fileno(), 65536)):
                break
            *lines, unfinished_line = (unfinished_line + heard).split(b"\n")
            for line in lines:
                attempt, *group = map(int, line.split())
                newest = max(newest, attempt)
                if group:
                    groups[attempt] = group[0]
                else:
                    groups.pop(attempt, None)
                    sweep_at = sweep_at or time.monotonic() + SWEEP_SECONDS
        if sweep_at is not None and time.monotonic() >= sweep_at:
            sweep_at = None
            sweep_until_clean(marker, has_ended)

    for survivor in groups.values():
        kill_group(survivor)
    sweep_until_clean(marker, lambda attempt: True)


if __name__ == "__main__":
    # A service manager signals all of the server's processes at once. This one must be the last.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    guard(sys.argv[1])
