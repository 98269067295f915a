"""Builds Go programs. Go's own cache makes a second build quick."""

import subprocess

from tests.clients.toolchains import CHECKOUT, TOOLS, building, require


def build(name, *arguments):
    """Give the path of the program that `go ARGUMENTS` makes."""
    require("go")
    program = TOOLS / "go-programs" / name
    verb, *rest = arguments
    with building("go"):
        subprocess.run([CHECKOUT / "scripts/go", verb, "-o", program, *rest], check=True)
    return str(program)


def driver():
    return [build("driver", "build", "./internal/driver")]
