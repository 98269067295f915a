"""The `shell` and `script` types: from params to a launch, and from its exit to a result."""

import base64
import signal
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from dagwire.authoring import NodeContext, NodeError
from dagwire.file_values import UNKNOWN_MEDIA_TYPE, is_file, is_media_type
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import UNKNOWN, TypeInfo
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
from dagwire_server.nodes.files.workspace import Workspace, check_path_text
from dagwire_server.nodes.large_data import Reservations, check_output_fits
from dagwire_server.nodes.process import scripts
from dagwire_server.nodes.process.commands import Commands
from dagwire_server.nodes.process.pipes import Streams
from dagwire_server.nodes.process.stopping import TERM_GRACE_SECONDS
from dagwire_server.nodes.process.supervisor import Exit, Launch, Supervisor

STDERR_TAIL_LINES = 10

_SHARED_PARAMS = {
    "args": described("array", "The arguments, each passed as it is.", items=SCALAR),
    "dir": described("string", "The working folder, from the workspace, which is the default."),
    "env": described(
        "object",
        "Variables to add to the environment.",
        propertyNames={"pattern": "^[^=]+$"},
        additionalProperties=SCALAR,
    ),
    "stdin": described(None, "The standard input: text, a file, or any other value as JSON."),
    "encoding": described(
        "string",
        "How stdout is given: blob for a file, base64 for bytes, or lossy for U+FFFD in place of "
        "what is not UTF-8.",
        enum=["utf-8", "base64", "lossy", "blob"],
    ),
    "media_type": described("string", "That of stdout as a file, such as image/png."),
    "ok_exit_codes": described(
        "array", "The exit codes that succeed. Default [0].", items={"type": "integer"}, minItems=1
    ),
}
_SCRIPT_PARAM = described("string", "Source code. Data goes in through env, args or stdin.")
_RUNNER = "What runs the script. The default, auto, follows its #! line, and is otherwise sh."
_ALLOW = "start the server, or the worker that serves it, with --allow-shell"
_USE_DATA = "pass the value through env, args or stdin"

_SHELL = TypeInfo(
    name="shell",
    unwind_seconds=TERM_GRACE_SECONDS + 1,
    description="Run a program with arguments, which no shell interprets, and stream its output.",
    params_schema=object_schema(
        command=described("string", "The program: a name on the PATH, or a path."),
        **_SHARED_PARAMS,
        script=_SCRIPT_PARAM,
        runner=described("string", _RUNNER, enum=["auto", *scripts.RUNNERS, "direct"]),
    ),
    output_schema=object_schema(
        ["stdout", "stderr", "exit_code"],
        stdout=described(
            None, "The standard output, in the node's encoding.", type=["string", "object"]
        ),
        stderr=described("string", "The standard error, as UTF-8."),
        exit_code=described("integer", "Negative if a signal ended the process."),
        json=described(None, "A script's standard output, parsed, if it is JSON."),
    ),
    code_params={"command": _USE_DATA, "script": _USE_DATA},
    text_params=frozenset({"args", "env", "stdin"}),
)
_SCRIPT = replace(
    _SHELL,
    name="script",
    description="Run an sh, bash, Python or Node.js script, and stream its output.",
    params_schema=object_schema(
        ["script"],
        script=_SCRIPT_PARAM | {"minLength": 1},
        runner=described("string", _RUNNER, enum=["auto", *scripts.RUNNERS]),
        **_SHARED_PARAMS,
    ),
    code_params={"script": _USE_DATA},
)


def process_types(
    commands: Commands,
    workspace: Workspace,
    supervisor: Supervisor,
    limits: Limits,
    memory: MemoryBudget,
) -> list[Builtin]:
    reservations = Reservations(memory)

    def check(params: Json) -> None:
        _check_program(params, commands)
        _folder(params, commands, workspace)
        _check_media_type(params)

    async def run(ctx: NodeContext) -> Json:
        params = ctx.params
        # Judged again: since the submit a link may have appeared, or the server's flags changed.
        _check_program(params, commands)
        _check_media_type(params)
        async with AsyncExitStack() as held:
            program = held.enter_context(_invocation(params, commands))
            stdin = params.get("stdin", "")
            launch = Launch(
                argv=[*program, *map(as_text, params.get("args", ()))],
                folder=_folder(params, commands, workspace),
                env={name: as_text(value) for name, value in params.get("env", {}).items()},
                stdin=None if is_file(stdin) else as_text(stdin).encode(),
            )
            _check_no_nul(launch)
            saves_stdout = params.get("encoding") == "blob"
            reservation = await held.enter_async_context(reservations.new())
            if transfers := is_file(stdin) + saves_stdout:
                await reservation.for_files(transfers)
            streams = Streams(
                await held.enter_async_context(ctx.open(stdin))
                if launch.stdin is None
                else launch.stdin,
                params.get("media_type", UNKNOWN_MEDIA_TYPE) if saves_stdout else None,
            )
            output = _output(await supervisor.run(launch, streams, ctx, reservation), params)
            check_output_fits(output, "stdout", limits, "encoding")
            return output

    shell_off = script_off = "" if commands.enabled else _ALLOW
    if commands.restricted:
        script_off = f"give a bare --allow-shell instead of {commands.flag}"
    return [
        Builtin(replace(info, review=review_by(check), disabled_reason=reason), run)
        for info, reason in ((_SHELL, shell_off), (_SCRIPT, script_off))
    ]


def _check_program(params: Json, commands: Commands) -> None:
    if not commands.enabled:
        raise NotAllowedError("command", "commands are not allowed", _ALLOW)
    # No variable is known to be harmless: PATH, LD_PRELOAD and GIT_PAGER all choose what runs.
    for param in "script", "env":
        if commands.restricted and params.get(param):
            raise NotAllowedError(
                param,
                f"{param} is not allowed by {commands.flag}",
                "use a listed command, with args and stdin",
            )
    command, script = params.get("command"), params.get("script")
    if bool(command) == bool(script):
        raise ObjectionError(
            "command", "exactly one of command and script is required", "give one of them"
        )
    if command:
        commands.program(command)
    elif _runner(params) == "direct":
        raise ObjectionError("runner", 'runner "direct" takes no script', "use command and args")
    else:
        scripts.interpreter_of(script, _runner(params))


def _check_media_type(params: Json) -> None:
    if "media_type" in params and params.get("encoding") not in ("blob", UNKNOWN):
        raise ObjectionError("media_type", "only a file has a media_type", "set encoding to blob")
    if (media_type := known(params, "media_type")) is not None and not is_media_type(media_type):
        raise ObjectionError("media_type", "invalid media_type", 'write it as "image/png"')


def _invocation(params: Json, commands: Commands) -> AbstractContextManager[list[str]]:
    """What comes before the node's `args`."""
    if command := params.get("command"):
        return nullcontext([commands.program(command)])
    return scripts.invocation(params["script"], _runner(params))


def _runner(params: Json) -> str:
    return known(params, "runner") or "auto"


def _folder(params: Json, commands: Commands, workspace: Workspace) -> Path:
    if not (folder := known(params, "dir")):
        return workspace.root
    if commands.restricted:
        return workspace.locate("dir", folder)
    check_path_text("dir", folder)
    return Path(workspace.root, folder)


def _check_no_nul(launch: Launch) -> None:
    for param, texts in ("args", launch.argv), ("env", [*launch.env, *launch.env.values()]):
        if any("\0" in text for text in texts):
            raise ObjectionError(
                param, f"a process cannot be given a NUL character in {param}", "use stdin"
            )


def _output(ended: Exit, params: Json) -> Json:
    """Raises `NodeError`, with the output, unless the command has succeeded."""
    encoding = params.get("encoding", "utf-8")
    stdout: Json = ended.stdout
    if encoding == "base64":
        stdout = base64.b64encode(stdout)
    output: Json = {
        "stdout": stdout if is_file(stdout) else stdout.decode(errors="replace"),
        "stderr": ended.stderr.decode(errors="replace"),
        "exit_code": ended.code,
    }
    if ended.stopped:
        raise NodeError("stopped", output=output)
    if params.get("script") and encoding in ("utf-8", "lossy"):
        with_json(output, output["stdout"])
    if ended.code not in params.get("ok_exit_codes", (0,)):
        raise NodeError(_failure(output), output=output)
    if encoding == "utf-8" and "\ufffd" in output["stdout"]:
        try:
            stdout.decode()
        except UnicodeDecodeError as error:
            message = (
                f"stdout is not UTF-8 at byte {error.start}: set encoding to blob, base64 or lossy"
            )
            raise NodeError(
                message, reason="INVALID_OUTPUT", output=output, retryable=False
            ) from None
    return output


def _failure(output: Json) -> str:
    code = output["exit_code"]
    cause = f"exit code {code}"
    if code < 0:
        cause = f"ended by signal {-code} ({signal.strsignal(-code)})"
    # Whole lines, since a cut inside one could leave half a secret that no mask would match.
    tail = output["stderr"].strip().rsplit("\n", STDERR_TAIL_LINES)[-STDERR_TAIL_LINES:]
    return "\n".join([f"{cause}: {tail[0]}", *tail[1:]]) if any(tail) else cause
