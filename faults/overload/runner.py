"""Finds the cases, and gives each a trial of its own."""

import asyncio
import contextlib
import importlib
import pkgutil
import shutil
import time
import traceback

import faults.overload
from faults.overload.trial import Trial
from tests.postgres import PostgresServer

_PREFIX = "case_"
_SHORT_SECONDS, _FULL_SECONDS = 120, 3600


def find_cases():
    listed = pkgutil.iter_modules(faults.overload.__path__, "faults.overload.")
    modules = [importlib.import_module(each.name) for each in listed]
    cases = {}
    for module in modules:
        for name, case in vars(module).items():
            if (
                name.startswith(_PREFIX)
                and cases.setdefault(name.removeprefix(_PREFIX), case) != case
            ):
                raise SystemExit(f"{module.__name__} repeats the name {name}")
    return cases


def run_cases(folder, names, store_kind, *, short):
    """Prints the counts, and says whether every case held. Without names, it runs them all."""
    cases, held = find_cases(), True
    if unknown := sorted(set(names) - cases.keys()):
        raise SystemExit(f"There is no case {unknown[0]}. The cases are: {', '.join(cases)}")
    for name in names or cases:
        (home := folder / name).mkdir()
        began = time.monotonic()
        with _stores(store_kind) as new_store:
            asyncio.run(_try(cases[name], trial := Trial(home, new_store, short=short)))
        counts = trial.counts | {"s in all": round(time.monotonic() - began)}
        print(f"{name:<13}", ", ".join(f"{n:,} {what}" for what, n in counts.items()), flush=True)
        for violation in trial.violations:
            print(f"  violation: {violation}", flush=True)
        if trial.violations:
            held = False
        else:
            shutil.rmtree(home)  # A case may leave gigabytes.
    return held


async def _try(case, trial):
    try:
        async with asyncio.timeout(trial.size(_FULL_SECONDS, _SHORT_SECONDS)):
            await case(trial)
    except Exception:
        trial.violations.append(traceback.format_exc())


@contextlib.contextmanager
def _stores(kind):
    if kind == "sqlite":
        yield lambda folder: folder / "store.db"
        return
    postgres = PostgresServer()
    try:
        yield lambda _: postgres.new_database()
    finally:
        postgres.finish()
