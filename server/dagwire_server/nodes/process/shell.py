"""The `shell` and `script` types: from params to a launch, and from its exit to a result."""

import re
import signal
from dataclasses import replace

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    SCALAR,
    Builtin,
    NotAllowedError,
    ObjectionError,
    as_text,
    described,
    known,
    object_schema,
    review_by,
    with_json,
)
from dagwire_server.nodes.files.workspace import Workspace
from dagwire_server.nodes.process.commands import Commands
from dagwire_server.nodes.process.supervisor import Launch, Supervisor
from dagwire_server.values import Json, quote

STDERR_TAIL_LINES = 10

# What goes before the script, and what goes between it and its arguments.
_RUNNERS = {
    "sh": (["/bin/sh", "-c", "--"], ["script"]),
    "bash": (["bash", "-c", "--"], ["script"]),
    "python": (["python3", "-u", "-c"], []),
    "node": (["node", "-e"], ["--"]),
}
_SHEBANG = re.compile(r"#!\s*(?:\S*/)?(?:env\s+)?([a-z]+)[\d.]*[ \t]*$", re.MULTILINE)

_SHARED_PARAMS = {
    "args": described("array", "The arguments, each passed as it is.", items=SCALAR),
    "dir": described("string", "The working folder, from the workspace, which is the default."),
    "env": described(
        "object",
        "Variables to add to the environment.",
        propertyNames={"pattern": "^[^=]+$"},
        additionalProperties=SCALAR,
    ),
    "stdin": described(None, "The standard input: text, or any other value as JSON."),
    "ok_exit_codes": described(
        "array", "The exit codes that succeed. Default [0].", items={"type": "integer"}, minItems=1
    ),
}
_SCRIPT_PARAM = described("string", "Source code. Data goes in through env, args or stdin.")
_RUNNER = "What runs the script. The default, auto, follows its #! line, and is otherwise sh."
_USE_DATA = "pass the value through env, args or stdin"

_SHELL = TypeInfo(
    name="shell",
    description="Run a program with arguments, which no shell interprets, and stream its output.",
    params_schema=object_schema(
        command=described("string", "The program: a name on the PATH, or a path."),
        **_SHARED_PARAMS,
        script=_SCRIPT_PARAM,
        runner=described("string", _RUNNER, enum=["auto", *_RUNNERS, "direct"]),
    ),
    output_schema=object_schema(
        ["stdout", "stderr", "exit_code"],
        stdout=described("string", "The standard output, as UTF-8."),
        stderr=described("string", "The standard error, as UTF-8."),
        exit_code=described("integer", "Negative if a signal ended the process."),
        json=described(None, "A script's standard output, parsed, if it is JSON."),
    ),
    code_params={"command": _USE_DATA, "script": _USE_DATA},
)
_SCRIPT = replace(
    _SHELL,
    name="script",
    description="Run an sh, bash, Python or Node.js script, and stream its output.",
    params_schema=object_schema(
        ["script"],
        script=_SCRIPT_PARAM | {"minLength": 1},
        runner=described("string", _RUNNER, enum=["auto", *_RUNNERS]),
        **_SHARED_PARAMS,
    ),
    code_params={"script": _USE_DATA},
)


def process_types(
    commands: Commands, workspace: Workspace, supervisor: Supervisor
) -> list[Builtin]:
    def check(params: Json) -> None:
        if commands.restricted:
            _check_restrictions(params, commands, workspace)
        _invocation(params, commands)

    async def run(ctx: NodeContext) -> Json:
        params = ctx.params
        launch = Launch(
            argv=[*_invocation(params, commands), *map(as_text, params.get("args", ()))],
            folder=workspace.root / params.get("dir", ""),
            env={name: as_text(value) for name, value in params.get("env", {}).items()},
            stdin=as_text(params.get("stdin", "")).encode(),
        )
        _check_no_nul(launch)
        output = await supervisor.run(launch, ctx)
        if params.get("script"):
            with_json(output, output["stdout"])
        if output["exit_code"] not in params.get("ok_exit_codes", (0,)):
            raise NodeError(_failure(output), output=output)
        return output

    shell_off = script_off = "" if commands.enabled else "start the server with --allow-shell"
    if commands.restricted:
        script_off = f"start the server with a bare --allow-shell instead of {commands.flag}"
    return [
        Builtin(replace(info, review=review_by(check), disabled_reason=reason), run)
        for info, reason in ((_SHELL, shell_off), (_SCRIPT, script_off))
    ]


def _check_restrictions(params: Json, commands: Commands, workspace: Workspace) -> None:
    # No variable is known to be harmless: PATH, LD_PRELOAD and GIT_PAGER all choose what runs.
    for param in "script", "env":
        if params.get(param):
            raise NotAllowedError(
                param,
                f"{param} is not allowed by {commands.flag}",
                "use a listed command, with args and stdin",
            )
    if folder := known(params, "dir"):
        workspace.locate("dir", folder)


def _invocation(params: Json, commands: Commands) -> list[str]:
    """What comes before the node's `args`."""
    command, script = params.get("command"), params.get("script")
    runner = known(params, "runner") or "auto"
    if bool(command) == bool(script):
        raise ObjectionError(
            "command", "exactly one of command and script is required", "give one of them"
        )
    if command:
        return [commands.program(command)]
    if runner == "direct":
        raise ObjectionError("runner", 'runner "direct" takes no script', "use command and args")
    before, after = _RUNNERS[_runner_for(script) if runner == "auto" else runner]
    return [*before, script, *after]


def _runner_for(script: str) -> str:
    if not script.startswith("#!"):
        return "sh"
    shebang = _SHEBANG.match(script)
    if not shebang or shebang[1] not in _RUNNERS:
        raise ObjectionError(
            "script",
            f"no runner matches {quote(script.splitlines()[0])}",
            f"name one of {', '.join(_RUNNERS)} with no options, or set runner",
        )
    return shebang[1]


def _check_no_nul(launch: Launch) -> None:
    for param, texts in (
        ("args", launch.argv),
        ("dir", [str(launch.folder)]),
        ("env", [*launch.env, *launch.env.values()]),
    ):
        if any("\0" in text for text in texts):
            raise ObjectionError(
                param, f"a process cannot be given a NUL character in {param}", "use stdin"
            )


def _failure(output: Json) -> str:
    code = output["exit_code"]
    cause = f"exit code {code}"
    if code < 0:
        cause = f"ended by signal {-code} ({signal.strsignal(-code)})"
    # Whole lines, since a cut inside one could leave half a secret that no mask would match.
    tail = output["stderr"].strip().rsplit("\n", STDERR_TAIL_LINES)[-STDERR_TAIL_LINES:]
    return "\n".join([f"{cause}: {tail[0]}", *tail[1:]]) if any(tail) else cause
