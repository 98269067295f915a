"""What the modules that build a driver share."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
TOOLS = CHECKOUT / ".tools"


def lacking(what):
    """Skip the test, except in CI, which must try every language."""
    (pytest.fail if "CI" in os.environ else pytest.skip)(f"{what} is not installed")


def require(program, folder=None):
    """Give the program's path. `folder` is where it may be if it is not on the PATH."""
    return shutil.which(program) or shutil.which(program, path=folder) or lacking(program)


@contextlib.contextmanager
def building(language):
    """Keeps pytest's other processes from building the same thing meanwhile."""
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{language}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
