"""`python -m benchmarks`. It exits 1 if a target is missed."""

import argparse
import importlib
import time
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.setup import Setup

_SQLITE_ONLY = ["engines", "floor", "clients", "nodes", "command", "page"]
PARTS = [
    *_SQLITE_ONLY,
    "postgres",
    "http",
    "graphs",
    "values",
    "files",
    "watchers",
    "waiting",
    "growth",
    "scaling",
    "large",
    "soak",
    "history",
    "features",
    "agents",
]
"""Each is a module with `compare(setup)`, which prints tables and says if all targets were met."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", action="append", choices=PARTS, help="default: all but page")
    parser.add_argument("--peer", action="append", choices=PEERS, help="default: all")
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--floor", type=Path, help="a folder with floor.py and floor.proto")
    parser.add_argument("graphs", nargs="*", type=Path, help="JSON graphs of `sleep` nodes")
    options = parser.parse_args()

    needs = {"floor": "--floor", "graphs": "graph files"}
    skipped = {part: need for part, need in needs.items() if not getattr(options, part)}
    if options.store != "sqlite":
        skipped |= dict.fromkeys(_SQLITE_ONLY, "SQLite")
    for part in options.only or ():
        if part in skipped:
            parser.error(f"the part {part} needs {skipped[part]}")

    missed = []
    with Setup(options.store, options.peer or PEERS, options.floor, options.graphs) as setup:
        for part in options.only or [each for each in PARTS if each not in (*skipped, "page")]:
            print(f"\n## {part}", flush=True)
            start = time.perf_counter()
            if not importlib.import_module(f"benchmarks.{part}").compare(setup):
                missed.append(part)
            print(f"\n({time.perf_counter() - start:.0f} s)")
    print(f"\nTargets were missed in: {', '.join(missed)}" if missed else "\nNo target was missed.")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
