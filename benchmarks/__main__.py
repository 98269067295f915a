"""`python -m benchmarks`. It exits 1 if a target is missed."""

import argparse
from pathlib import Path

from benchmarks import critical_path, engines, growth, nodes, waiting


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "--only", choices=["engines", "nodes", "waiting", "growth", "graphs"], help="run one part"
    )
    parser.add_argument("--peer", action="append", choices=engines.PEERS, help="default: all")
    parser.add_argument("graphs", nargs="*", type=Path, help="JSON graphs of `sleep` nodes")
    options = parser.parse_args()
    parts = {
        "engines": lambda: engines.compare(options.peer or engines.PEERS),
        "nodes": nodes.compare,
        "waiting": waiting.compare,
        "growth": growth.compare,
        "graphs": lambda: not options.graphs or critical_path.compare(options.graphs),
    }
    met = [part() for name, part in parts.items() if options.only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
