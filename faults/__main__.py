"""`python -m faults`: exits with 1 if a promise of docs/guarantees.md is broken."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

_FAULTS = ["full_disk", "slow_disk", "lost_answers", "clock_jumps", "overload", "kills"]
_SHORT = {"kills": 10, "runs": 16, "seconds": 1, "jump": 2}


def main():
    parser = argparse.ArgumentParser(
        "python -m faults",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--store", choices=["sqlite", "postgresql"], default="sqlite", help="where runs are kept")
    add("--seed", type=int, default=1, help="decides the graphs and how long each process lives")
    add("--faults", nargs="+", choices=_FAULTS, default=_FAULTS, help="which to bring about")
    add("--kills", type=int, default=1000, help="of servers and workers together")
    add("--runs", type=int, default=40, help="how many the mixed load keeps going at once")
    add("--seconds", type=float, default=10, help="how long each other fault lasts")
    add("--jump", type=int, default=3600, help="how many seconds the clock is wrong by")
    add(
        "--cases",
        nargs="*",
        help="run these loads of faults/overload instead; all if none is named",
    )
    add(
        "--short",
        action="store_true",
        help=f"scale the cases down, and change the defaults to {_SHORT}",
    )
    if parser.parse_args().short:
        parser.set_defaults(**_SHORT)
    options = parser.parse_args()

    # gRPC reads it as it is imported. Its handlers would run in each child that changes its user.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    from faults.campaign import run_campaign
    from faults.overload.runner import run_cases

    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"{options.store}, seed {options.seed}", flush=True)
    if options.cases is None:
        held = run_campaign(folder, options)
    else:
        held = run_cases(folder, options.cases, options.store, short=options.short)
    if not held:
        sys.exit(f"The processes' logs are in {folder}")
    shutil.rmtree(folder)


main()
