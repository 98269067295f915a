"""Which roles may make each RPC."""

from dagwire.v1.access_pb2 import (
    ROLE_ADMIN,
    ROLE_APPROVE,
    ROLE_START,
    ROLE_SUBMIT,
    ROLE_WATCH,
    ROLE_WORK,
    Role,
    Token,
)
from dagwire_server.base.errors import NotPermittedError
from dagwire_server.base.values import quote

_ADMINS = (ROLE_ADMIN,)
_SUBMITTERS = (ROLE_SUBMIT, *_ADMINS)
_APPROVERS = (ROLE_APPROVE, *_ADMINS)
_WORKERS = (ROLE_WORK, *_ADMINS)
_READERS = (ROLE_WATCH, ROLE_APPROVE, *_SUBMITTERS)
ROLES = (ROLE_SUBMIT, ROLE_WATCH, ROLE_APPROVE, ROLE_WORK, ROLE_ADMIN, ROLE_START)

_ALLOWED = {
    "GetCaller": ROLES,
    "ServerReflectionInfo": ROLES,
    "ValidateGraph": _READERS,
    "WatchEvents": _READERS,
    "GetRun": _READERS,
    "GetNode": _READERS,
    "ListRuns": _READERS,
    "ReadOutput": _READERS,
    "ListNodeTypes": _READERS,
    "ListApprovals": _READERS,
    "GetTemplate": _READERS,
    "ListTemplates": _READERS,
    "ListSchedules": _READERS,
    "ListWorkers": _READERS,
    "SubmitGraph": _SUBMITTERS,
    "ExtendGraph": _SUBMITTERS,
    "CancelRun": _SUBMITTERS,
    "CancelNode": _SUBMITTERS,
    "PauseRun": _SUBMITTERS,
    "ResumeRun": _SUBMITTERS,
    "RetryRun": _SUBMITTERS,
    "ForkRun": _SUBMITTERS,
    "SaveTemplate": _SUBMITTERS,
    "DeleteTemplate": _SUBMITTERS,
    "SaveSchedule": _SUBMITTERS,
    "DeleteSchedule": _SUBMITTERS,
    "UploadBlob": (ROLE_START, ROLE_WORK, *_SUBMITTERS),
    "DownloadBlob": ROLES,  # An id cannot be guessed, so a caller reads only what it was shown.
    "RespondApproval": _APPROVERS,
    "Work": _WORKERS,
    "DeleteRun": _ADMINS,
    "DeleteNodeType": _ADMINS,
    "CreateToken": _ADMINS,
    "ListTokens": _ADMINS,
    "DeleteToken": _ADMINS,
}
_FOR_OWN_RUNS = {
    "SubmitGraph",
    "WatchEvents",
    "GetRun",
    "GetNode",
    "ReadOutput",
    "ListApprovals",
    "CancelRun",
}
"""The role `start` may call these, within the bounds of starters.py."""


def only_starts(token: Token, rpc: str) -> bool:
    """Whether the role `start`, and no other, lets the token make this call."""
    others = any(role in token.roles for role in _ALLOWED.get(rpc, ()))
    return ROLE_START in token.roles and rpc in _FOR_OWN_RUNS and not others


def check_role(token: Token, rpc: str) -> None:
    """An RPC that is not in the table is refused to everybody."""
    if rpc not in _ALLOWED:
        raise NotPermittedError(f"no role may call {rpc}")
    if not (only_starts(token, rpc) or any(role in token.roles for role in _ALLOWED[rpc])):
        needed = " or ".join(map(role_name, _ALLOWED[rpc]))
        held = ", ".join(map(role_name, token.roles))
        raise NotPermittedError(
            f"{rpc} needs the role {needed}, and the token {quote(token.name)} has: {held}"
        )


def role_name(role: Role.ValueType) -> str:
    return Role.Name(role).removeprefix("ROLE_").lower()
