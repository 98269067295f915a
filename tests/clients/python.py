"""The Python driver needs no build."""

import sys


def driver():
    return [sys.executable, "-m", "tests.clients.python_driver"]
