"""Commands for the person whom a run asks."""

import dataclasses
from typing import Annotated

import typer

import dagwire
from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import ExitCode, UsageError
from dagwire_cli.follower import RunFollower
from dagwire_cli.options import Count, Json, RunId, first, parse_json
from dagwire_cli.views import approvals

_NODES_NAMED = 10


@dataclasses.dataclass(frozen=True)
class Answer:
    run_id: RunId
    node_id: Annotated[
        str | None,
        typer.Argument(metavar="NODE_ID", help="The node that asks, if more than one does."),
    ] = None
    comment: Annotated[str, typer.Option(metavar="TEXT", help="It goes into the output.")] = ""
    data: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="What the request's schema wants.")
    ] = None
    by: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Who answers, unless your token has a name; by default, your user name.",
        ),
    ] = None
    approval_id: Annotated[
        str, typer.Option(metavar="ID", help="Answer this request, and never a later one.")
    ] = ""

    async def give(self, follower: RunFollower, *, approved: bool) -> ExitCode:
        data = None if self.data is None else parse_json("--data", self.data)

        async def respond(client: dagwire.AsyncClient) -> str:
            node_id, approval_id = self.node_id, self.approval_id
            if node_id is None:
                request = await _only_request(client, self.run_id)
                node_id, approval_id = request.node_id, approval_id or request.approval_id
            return await (client.approve if approved else client.reject)(
                self.run_id,
                node_id,
                comment=self.comment,
                data=data,
                by=self.by,
                approval_id=approval_id,
            )

        return await follower.act(self.run_id, respond)


async def approve(*, answer: Answer, follower: RunFollower) -> ExitCode:
    """Approve what a run asks."""
    return await answer.give(follower, approved=True)


async def reject(*, answer: Answer, follower: RunFollower) -> ExitCode:
    """Reject what a run asks."""
    return await answer.give(follower, approved=False)


async def list_approvals(
    *,
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="RUN_ID", help="Show this run's requests in full."),
    ] = None,
    approver: Annotated[
        str, typer.Option(metavar="NAME", help="Only those that this person may answer.")
    ] = "",
    count: Count = 50,
    json: Json = False,
    target: Target,
) -> None:
    """List the requests that wait for an answer, oldest first."""
    async with target.connect() as client:
        requests = await first(count, client.approvals(run_id, approver), "oldest")
    if json:
        terminal.write_json(requests)
    elif run_id is None:
        terminal.write_lines(approvals.inbox(requests))
    else:
        terminal.write_lines(line for each in requests for line in approvals.in_full(each))


async def _only_request(client: dagwire.AsyncClient, run_id: str) -> dagwire.Approval:
    requests = [request async for request in client.approvals(run_id)]
    if len(requests) > 1:
        nodes = [request.node_id for request in requests[:_NODES_NAMED]]
        listed = ", ".join(nodes) + (", ..." if len(requests) > _NODES_NAMED else "")
        raise UsageError(f"run {run_id} has {len(requests):,} open requests; name one: {listed}")
    if not requests:
        status = (await client.get(run_id, nodes=False)).status
        raise dagwire.DagwireError(f"run {run_id} is {status}, with no open request", "WRONG_STATE")
    return requests[0]
