"""Requests for a person's answer, as lines of text."""

from collections.abc import Callable, Iterator, Sequence

from dagwire import Approval, Run
from dagwire.local import user_name
from dagwire_cli.terminal import to_json
from dagwire_cli.views.text import (
    counted,
    duration,
    first_line,
    for_shell,
    indented,
    local_time,
    table,
)

_REQUESTS_SHOWN = 10
_APPROVERS_SHOWN = 10


def inbox(requests: Sequence[Approval]) -> Iterator[str]:
    rows = [
        (
            request.run_id,
            request.node_id,
            request.name,
            duration(request.asked_at),
            local_time(request.due) if request.due else "",
            ", ".join(request.approvers),
            first_line(request.prompt),
        )
        for request in requests
    ]
    return table([("RUN", "NODE", "NAME", "WAITING", "DUE", "APPROVERS", "PROMPT"), *rows])


def question(request: Approval) -> Iterator[str]:
    """The graph's text is prefixed with a bar, so that it cannot be taken for the command's."""
    deadline = f" (until {local_time(request.due)})" if request.due else ""
    yield f"[{request.node_id}] asks{deadline}:"
    yield from indented(request.prompt, "  | ")
    if (context := request.context) is not None:
        yield "  context:"
        yield from indented(context if isinstance(context, str) else to_json(context, 2), "  | ")


def in_full(request: Approval) -> Iterator[str]:
    yield from question(request)
    if request.schema is not None:
        yield f"  schema: {to_json(request.schema)}"
    if request.approvers:
        yield f"  approvers: {', '.join(request.approvers)}"
    if request.barred:
        yield f"  barred, as the run's submitter: {request.barred}"
    if request.also_barred:
        yield f"  barred, having changed what the run does: {', '.join(request.also_barred)}"
    yield f"  approval id: {request.approval_id}"


def how_to_go_on(
    run: Run, requests: Sequence[Approval], flags: Sequence[str], fit: Callable[[str], str] = str
) -> Iterator[str]:
    """`flags` lead a later command to the same engine.

    `fit` may shorten the graph's own words. What is quoted for a shell is never cut, since that
    would break its quoting, and no line begins with the graph's words, which could pass for one.
    """

    def command(verb: str, *operands: str) -> str:
        if any(operand.startswith("-") for operand in operands):
            return f"    {for_shell('dagwire', *verb.split(), *flags, '--', *operands)}"
        return f"    {for_shell('dagwire', *verb.split(), *operands, *flags)}"

    if run.status == "paused":
        yield from (f"run {run.id} is paused. To go on:", command("resume", run.id))
        return
    if not requests:
        yield f"run {run.id} is open, and waiting for more nodes"
        yield from ("  to add some:", command("extend", run.id, "FILE"))
        yield from ("  to end it:", command("extend --close", run.id))
        return
    yield f"run {run.id} is waiting for {counted(len(requests), 'answer')}"
    for request in requests[:_REQUESTS_SHOWN]:
        yield f"  node {fit(f'{request.node_id}: {first_line(request.prompt)}')}"
        yield from (command(verb, run.id, request.node_id) for verb in ("approve", "reject"))
        if request.approvers and user_name() not in request.approvers:
            names = ", ".join(map(for_shell, request.approvers[:_APPROVERS_SHOWN]))
            more = ", ..." if len(request.approvers) > _APPROVERS_SHOWN else ""
            yield f"    add --by with one of: {names}{more}"
        if request.barred:
            yield f"    somebody other than {request.barred}, who submitted the run, must answer"
        if request.also_barred:
            names = ", ".join(request.also_barred[:_APPROVERS_SHOWN])
            yield f"    it cannot be answered by {names}, who changed what the run does"
        if request.schema is not None:
            yield f"    to approve, add --data with JSON that fits {fit(to_json(request.schema))}"
    if len(requests) > _REQUESTS_SHOWN or any(each.context is not None for each in requests):
        yield from ("  to read the requests in full:", command("approvals", run.id))
