"""How a handler's failure is described: its traceback, and its cause in the worker protocol."""

import os
import traceback

from dagwire.execution.limits import TRACEBACK_CHARS
from dagwire.execution.reports import ErrorKind
from dagwire.execution.values import shorten
from dagwire.v1 import worker_pb2 as pb

CAUSES = {
    ErrorKind.TIMED_OUT: pb.FAILURE_CAUSE_TIMEOUT,
    ErrorKind.INTERRUPTED: pb.FAILURE_CAUSE_SHUTDOWN,
    ErrorKind.WORKER_LOST: pb.FAILURE_CAUSE_PROCESS_LOST,
    ErrorKind.CRASHED: pb.FAILURE_CAUSE_CRASH,
}
"""Any other kind is the handler's own failure."""

_SDK_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INNERMOST_FRAMES = 50


def describe_error(error: BaseException) -> str:
    """Its type and message, even if its own `__str__` raises."""
    return traceback.format_exception_only(error)[0].strip()


def without_messages(error: BaseException | None) -> str:
    """The type and the frames of an error, and then of each that led to it."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return "from ".join(
        f"{type(each).__qualname__}\n{''.join(traceback.format_tb(each.__traceback__))}"
        for each in seen
    )


def handler_traceback(error: BaseException) -> str:
    """It starts at the handler's own frame, and is empty if the handler was never called."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_SDK_FOLDER):
        frames = frames.tb_next
    if not frames:
        return ""
    lines = traceback.format_exception(type(error), error, frames, limit=-_INNERMOST_FRAMES)
    return shorten("".join(lines), TRACEBACK_CHARS)
