"""The `file` type."""

import base64
import errno
import os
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
    as_text,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.files import actions
from dagwire_server.nodes.files.workspace import Workspace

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
        content=described(None, "What to write or append: text, or any other value as JSON."),
        encoding=described(
            "string", "How content is written: base64 for bytes.", enum=["utf-8", "base64"]
        ),
    ),
    output_schema=object_schema(
        content=described("string", "What was read."),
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
        binary = ctx.params.get("encoding") == "base64"
        data = _to_bytes(_content(ctx.params), binary) if action in _WRITES else b""
        check_wanted()
        with workspace.enter(target, create=action in _WRITES) as (folder, name):
            match action:
                case "read":
                    data = actions.read(folder, name, limits)
                    return {"content": _to_content(data, binary), "size": len(data)}
                case "write":
                    actions.write(folder, name, data, check_wanted)
                    return {"bytes_written": len(data)}
                case "append":
                    actions.append(folder, name, data)
                    return {"bytes_written": len(data)}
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


def _to_bytes(content: Json, binary: bool) -> bytes:
    text = as_text(content)
    if not binary:
        return text.encode()
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise ObjectionError("content", "content is not base64", str(error)) from error


def _to_content(data: bytes, binary: bool) -> str:
    try:
        return (base64.b64encode(data) if binary else data).decode()
    except UnicodeDecodeError as error:
        raise ObjectionError(
            "encoding", f"the file is not UTF-8 at byte {error.start}", "set encoding to base64"
        ) from error
