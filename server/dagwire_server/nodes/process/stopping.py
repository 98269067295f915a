"""Stop all of an attempt's processes: ask first, then kill, and wait until they are gone."""

import os
import re
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

TERM_GRACE_SECONDS = 2
"""How long a command has to tidy up between SIGTERM and SIGKILL."""
_KILL_SECONDS = 10
"""Only a process of another user, or one stuck in the kernel, outlasts this."""
_POLL_SECONDS = 0.02
MARKER_PREFIX = "DW_ATTEMPT_"


class _ProcessTable:
    """Attempts that stop together, as at a cancel of many, share one pass over /proc."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = -1.0
        self._pids: dict[int | bytes, set[int]] = {}
        """By group, and by marker."""

    def find(self, group: int, marker: bytes) -> list[int]:
        asked_at = time.monotonic()
        with self._lock:
            if self._read_at <= asked_at:
                self._read()
            return [*self._pids[group] | self._pids[marker]]

    def _read(self) -> None:
        self._read_at, self._pids = time.monotonic(), defaultdict(set)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            self._pids[_group_of(pid)].add(pid)
            with suppress(OSError):
                for marker in _MARKER.findall(Path(f"/proc/{pid}/environ").read_bytes()):
                    self._pids[marker].add(pid)


_MARKER = re.compile(rb"%b\w+=\d+" % MARKER_PREFIX.encode())
_table = _ProcessTable()


def stop_processes(group: int, marker: bytes) -> None:
    """This blocks. `marker` is the attempt's entry in its processes' environment."""
    # A process that is suspended would not see SIGTERM.
    _signal([-group], signal.SIGTERM, signal.SIGCONT)
    _signal(_strays(group, marker), signal.SIGTERM, signal.SIGCONT)
    _wait(group, marker, TERM_GRACE_SECONDS)
    _wait(group, marker, _KILL_SECONDS, signal.SIGKILL)


def _wait(group: int, marker: bytes, seconds: float, *signals: int) -> None:
    """All processes are searched again only once the known ones, which may fork, are gone."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and (left := _survivors(group, marker)):
        _signal([-group, *left], *signals)
        while time.monotonic() < deadline and any(map(_group_of, left)):
            time.sleep(_POLL_SECONDS)


def _strays(group: int, marker: bytes) -> list[int]:
    return [pid for pid in _survivors(group, marker) if _group_of(pid) not in (0, group)]


def _survivors(group: int, marker: bytes) -> list[int]:
    """Without /proc, the group's negative id stands for its members, as it does for `kill`."""
    if sys.platform != "linux":
        return [-group] if _group_of(-group) else []
    return _table.find(group, marker)


def _group_of(pid: int) -> int:
    """0 once it has died, even if nobody has reaped it yet."""
    try:
        if pid < 0:
            os.kill(pid, 0)
            return -pid
        state, _, group, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError, ValueError:
        return 0
    return 0 if state in (b"Z", b"X") else int(group)


def _signal(pids: list[int], *signals: int) -> None:
    for pid in pids:
        for number in signals:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
