"""The `file` type."""

import errno
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json, quote, shorten
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.files import actions
from dagwire_server.nodes.files.content import Content
from dagwire_server.nodes.files.workspace import Workspace
from dagwire_server.nodes.large_data import Reservations

_READS = ("read", "stat", "list")
_WRITES = ("write", "append")
# A missing file or a full disk may be put right between attempts. These will not be.
_PERMANENT = {None, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL}

_STATUS = {
    "name": described("string", "The last part of the path."),
    "size": described("integer", "In bytes."),
    "mode": described("string", "As `ls -l` shows it."),
    "mod_time": described("string", "When it was last modified, in RFC 3339."),
    "is_dir": described("boolean", "Whether it is a folder."),
}
_FILE = TypeInfo(
    name="file",
    description="Read, write, append to, delete, stat or list a path in the workspace.",
    params_schema=object_schema(
        ["action", "path"],
        action=described("string", "What to do.", enum=[*_READS, *_WRITES, "delete"]),
        path=described("string", "Inside the workspace, and relative to it.", minLength=1),
        content=described(
            None, "What to write or append: text, a file, or any other value as JSON."
        ),
        encoding=described(
            "string",
            "How content is given: base64 for bytes, or blob for a file. By default it is UTF-8, "
            "and a file if it is too large for a value.",
            enum=["utf-8", "base64", "blob"],
        ),
    ),
    output_schema=object_schema(
        content=described(None, "What was read.", type=["string", "object"]),
        bytes_written=described("integer", "By write or append."),
        deleted=described("boolean", "True after delete."),
        entries=described("array", "What was listed, by name.", items=object_schema(**_STATUS)),
        **_STATUS,
    ),
    blocking=True,
    not_cached="a hit would skip a write, or give what a file held earlier",
    text_params=frozenset({"content"}),
    only_reads=lambda params: params.get("action") in _READS,
)


def file_type(workspace: Workspace, limits: Limits, memory: MemoryBudget) -> Builtin:
    reservations = Reservations(memory)

    def locate(action: str, path: str) -> Path:
        target = workspace.locate("path", path, follow=action != "delete")
        if action in _WRITES:
            workspace.check_writable(target)
        return target

    def check(params: Json) -> None:
        if (action := known(params, "action")) and (path := known(params, "path")):
            locate(action, path)
        if action in _WRITES:
            _content(params)

    def perform(action: str, path: str, ctx: NodeContext) -> Json:
        def check_wanted() -> None:
            if ctx.cancelled:
                raise NodeError(f"the attempt ended before it could {action} {quote(path)}")

        target = locate(action, path)
        with closing(Content(ctx, limits, reservations.new())) as content, ExitStack() as held:
            if action in _WRITES:
                chunks, size = held.enter_context(content.to_write(_content(ctx.params)))
            check_wanted()
            folder, name = held.enter_context(workspace.enter(target, create=action in _WRITES))
            match action:
                case "read":
                    return content.read(
                        held.enter_context(actions.open_regular(folder, name, "rb"))
                    )
                case "write":
                    actions.write(folder, name, chunks, check_wanted)
                    return {"bytes_written": size}
                case "append":
                    actions.append(folder, name, chunks, check_wanted)
                    return {"bytes_written": size}
                case "delete":
                    actions.delete(folder, name)
                    return {"deleted": True}
                case "stat":
                    asked_for = os.path.basename(os.path.normpath(workspace.root / path))
                    return actions.describe(folder, name) | {"name": shorten(asked_for)}
                case _:
                    found = actions.entries(folder, name)
                    return {"entries": [found[each] for each in workspace.visible(target, found)]}

    def run(ctx: NodeContext) -> Json:
        action, path = ctx.params["action"], ctx.params["path"]
        try:
            return perform(action, path, ctx)
        except OSError as error:
            raise NodeError(
                f"cannot {action} {quote(path)}: {error.strerror}",
                retryable=error.errno not in _PERMANENT,
            ) from error

    return Builtin(replace(_FILE, review=review_by(check)), run)


def _content(params: Json) -> Json:
    if "content" not in params:
        message = f"{params['action']} needs content"
        raise ObjectionError("content", message, 'give it, or "" for an empty file')
    return params["content"]
