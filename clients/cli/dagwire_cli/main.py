"""The entry point: finds the command, runs it, and turns its outcome into an exit code."""

import asyncio
import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, NoReturn

import typer

from dagwire import DagwireError, InvalidGraphError, InvalidRequestError
from dagwire_cli import terminal
from dagwire_cli.commands import (
    approvals,
    catalogue,
    control,
    extend,
    files,
    graphs,
    mcp,
    run,
    runs,
    schedules,
    serve,
    stores,
    templates,
    tokens,
    workers,
)
from dagwire_cli.exits import ExitCode, UsageError
from dagwire_cli.options import with_option_groups
from dagwire_cli.views import reports
from dagwire_server.base.errors import StartupError

_LINGER_SECONDS = 2
_OBJECTS_PER_COLLECTION = 100_000
"""Imports make many objects and no garbage; at the default, collections slow the start by 10%."""
_COMMANDS: dict[str, Callable[..., object]] = {
    "run": run.run,
    "validate": graphs.validate,
    "serve": serve.serve,
    "worker": workers.worker,
    "mcp": mcp.mcp,
    "submit": graphs.submit,
    "extend": extend.extend,
    "watch": runs.watch,
    "get": runs.get,
    "list": runs.list_runs,
    "approvals": approvals.list_approvals,
    "approve": approvals.approve,
    "reject": approvals.reject,
    "pause": control.pause,
    "resume": control.resume,
    "cancel": control.cancel,
    "retry": control.retry,
    "fork": control.fork,
    "delete": control.delete,
    "upload": files.upload,
    "download": files.download,
    "backup": stores.backup,
    "migrate": stores.migrate,
    "types": catalogue.types,
    "workers": workers.list_workers,
    "whoami": tokens.whoami,
    "schema": catalogue.schema,
    "template save": templates.save,
    "template get": templates.get,
    "template list": templates.list_templates,
    "template delete": templates.delete,
    "schedule save": schedules.save,
    "schedule list": schedules.list_schedules,
    "schedule delete": schedules.delete,
    "token create": tokens.create,
    "token list": tokens.list_tokens,
    "token delete": tokens.delete,
    "type delete": catalogue.delete,
}
_GROUPS = {
    "template": "Save graphs by name.",
    "schedule": "Submit templates by the clock.",
    "token": "Say who may call a server.",
    "type": "Forget node types that workers have served.",
}

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _register(word: str) -> None:
    """Only the command that `word` names, if it names one: all of them take 10 ms to build."""
    named = [name for name in _COMMANDS if name.split()[0] == word]
    groups = {"": app}
    for name in named or _COMMANDS:
        group, _, verb = name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(help=_GROUPS[group], rich_markup_mode=None)
            app.add_typer(groups[group], name=group)
        groups[group].command(verb)(with_option_groups(_COMMANDS[name]))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        terminal.write_lines([f"dagwire {version('dagwire')}"])
        raise typer.Exit


@app.callback()
def _dagwire(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run task graphs durably, and watch them live."""


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # typer has no option whose value may be left out.
    arguments = [f"{word}=true" if word == "--allow-shell" else word for word in sys.argv[1:]]
    # gRPC's own log lines would break up ours, and say nothing that its errors do not.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with closing(asyncio.Runner(loop_factory=_new_loop)) as runner:
        code = _dispatch(arguments or ["--help"], runner)
        # From here on Python waits for threads, and a plugin may have left one stuck.
        watchdog = threading.Timer(_LINGER_SECONDS, os._exit, [code])
        watchdog.daemon = True
        watchdog.start()
    gc.freeze()  # Spares the exit a search of everything that was imported.
    sys.exit(code)


def _new_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    return uvloop.new_event_loop()


def _dispatch(arguments: list[str], runner: asyncio.Runner) -> int:
    _register(arguments[0])
    try:
        outcome = app(arguments, prog_name="dagwire", standalone_mode=False)
        return int((runner.run(outcome) if asyncio.iscoroutine(outcome) else outcome) or 0)
    except KeyboardInterrupt, asyncio.CancelledError:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return ExitCode.PIPE_CLOSED
    except InvalidGraphError as error:
        terminal.write_errors(reports.faults(error.faults))
        return ExitCode.INVALID
    except typer.TyperException as error:
        return _complain(error.format_message(), ExitCode.INVALID)
    except (UsageError, InvalidRequestError, UnicodeError) as error:
        return _complain(str(error), ExitCode.INVALID)
    except (DagwireError, StartupError, OSError) as error:
        return _complain(str(error), ExitCode.FAILED)


def _complain(message: str, code: ExitCode) -> ExitCode:
    terminal.write_errors([f"dagwire: {message}"])
    return code
