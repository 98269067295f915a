"""How much memory this process may have."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller: version 2 of cgroups names none."""


@cache
def usable_memory() -> int:
    """The machine's memory, or the lowest limit of the cgroups that this process is in."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := _LIMIT_FILES.get(controller):
                own = Path(group.lstrip("/"))
                for folder in (own, *own.parents):
                    with suppress(OSError, ValueError):  # A group without a limit says "max".
                        sizes.append(int((_CGROUPS / controller / folder / name).read_text()))
    return min(sizes)
