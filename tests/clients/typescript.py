"""Installs and builds clients/typescript."""

import functools
import subprocess

from tests.clients.toolchains import CHECKOUT, building, require

PACKAGE = CHECKOUT / "clients" / "typescript"


def driver():
    return built("test/driver.js")


def built(program):
    """The command that runs one of the package's programs."""
    _build()
    return [require("node"), str(PACKAGE / "dist" / program)]


@functools.cache
def _build():
    npm = require("npm")
    wanted, installed = PACKAGE / "package-lock.json", PACKAGE / "node_modules/.package-lock.json"
    with building("typescript"):
        if not installed.exists() or installed.stat().st_mtime < wanted.stat().st_mtime:
            subprocess.run([npm, "ci", "--no-audit", "--no-fund"], cwd=PACKAGE, check=True)
        subprocess.run([npm, "run", "--silent", "build"], cwd=PACKAGE, check=True)
