"""Builds Go programs against Debian's gRPC sources. Go's own cache makes a second build quick."""

import shutil
import subprocess
from pathlib import Path

from tests.clients.toolchains import CHECKOUT, TOOLS, building, lacking

_DEBIAN_PACKAGES = {
    "golang-google-grpc-dev": "google.golang.org/grpc",
    "golang-github-golang-protobuf-1-5-dev": "github.com/golang/protobuf/proto/wrappers.go",
}


def build(name, *arguments):
    """Give the path of the program that `go ARGUMENTS` makes."""
    if not (shutil.which("go") or (TOOLS / "go/bin/go").exists()):
        lacking("go")
    for package, source in _DEBIAN_PACKAGES.items():
        if not Path("/usr/share/gocode/src", source).exists():
            lacking(f"Debian's {package}")
    program = TOOLS / "go-programs" / name
    verb, *rest = arguments
    with building("go"):
        subprocess.run([CHECKOUT / "scripts/go", verb, "-o", program, *rest], check=True)
    return str(program)


def driver():
    return [build("driver", "build", "./internal/driver")]
