"""What runs a script: its `runner`, or the interpreter that its `#!` line names."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dagwire_server.nodes.builtin import ObjectionError


class _Runner(NamedTuple):
    program: str
    before: list[str]
    """The options that make it take a script as an argument."""
    after: list[str]
    """What goes between the script and its own arguments."""


RUNNERS = {
    "sh": _Runner("/bin/sh", ["-c", "--"], ["script"]),
    "bash": _Runner("bash", ["-c", "--"], ["script"]),
    "python": _Runner("python3", ["-u", "-c"], []),
    "node": _Runner("node", ["-e"], ["--"]),
}
_STOP_AT_FAILURE = {"sh": ["-e"], "bash": ["-e", "-o", "pipefail"]}
"""By itself a shell goes on after a failing line, and reports only the last one's status."""
_PREAMBLES = {"bash": "shopt -s inherit_errexit 2>/dev/null || true; "}
"""bash drops `-e` inside `$(...)`. Before 4.4 it lacks this option, and `-O` would be fatal."""
_SHEBANG = re.compile(r"#!([^\r\n]*)")
_SHEBANG_CHARS = 4096


def interpreter_of(script: str, runner: str) -> tuple[list[str], str]:
    """The program with its options, and code to put at the start of the script's first line."""
    named = _shebang(script)
    family = _family(named[0]) if named else ""
    if named and runner in ("auto", family):
        return named, ""
    runner = "sh" if runner == "auto" else runner
    if runner in _STOP_AT_FAILURE and family in _STOP_AT_FAILURE:
        # The runner overrules the line, but `-e` means the same to either shell.
        return [RUNNERS[runner].program, *named[1:]], ""
    return [RUNNERS[runner].program, *_STOP_AT_FAILURE.get(runner, ())], _PREAMBLES.get(runner, "")


@contextmanager
def invocation(script: str, runner: str) -> Iterator[list[str]]:
    """What comes before the script's arguments. It can be run until the block ends."""
    interpreter, preamble = interpreter_of(script, runner)
    if known := RUNNERS.get(_family(interpreter[0])):
        yield [*interpreter, *known.before, preamble + script, *known.after]
        return
    # Every other interpreter expects a path, as the kernel would give it.
    with tempfile.NamedTemporaryFile(prefix="dagwire-script-") as file:
        file.write(script.encode())
        file.flush()
        yield [*interpreter, file.name]


def _shebang(script: str) -> list[str]:
    if not (line := _SHEBANG.match(script)):
        return []
    try:
        if len(line[1]) > _SHEBANG_CHARS:
            raise ValueError(f"it has more than {_SHEBANG_CHARS:,} characters")
        if not (words := shlex.split(line[1])):
            raise ValueError("it names no interpreter")
    except ValueError as error:
        hint = "write it as #!/usr/bin/env bash, or remove it"
        raise ObjectionError("script", f"invalid #! line: {error}", hint) from None
    if os.path.basename(words[0]) == "env":
        rest = words[2:] if words[1:2] == ["-S"] else words[1:]  # The line is split already.
        only_searches = rest and not rest[0].startswith("-") and "=" not in rest[0]
        words = rest if only_searches else [words[0], *rest]
    # As in `#!/bin/sh -`, which would end the options before the runner's own.
    return words[:-1] if len(words) > 1 and words[-1] in ("-", "--") else words


def _family(program: str) -> str:
    return os.path.basename(program).rstrip("0123456789.")
