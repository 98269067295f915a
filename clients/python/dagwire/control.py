"""Calls that control a run: cancel, approve, pause, retry, fork and delete."""

from collections.abc import Iterable, Mapping
from typing import Any

from dagwire import decoding, encoding, runs
from dagwire.connection import Connection, Unary
from dagwire.encoding import Input
from dagwire.errors import InvalidRequestError
from dagwire.literals import RunStatus
from dagwire.results import Run
from dagwire.v1 import engine_pb2 as pb


async def cancel(
    connection: Connection,
    run_id: str,
    node_id: str | None = None,
    force: bool = False,
    reason: str = "",
) -> RunStatus:
    """Cancel a run or one node, and give the run's status.

    The status stays "running" while `finally` nodes run; `force` cancels those too.
    """
    if force and node_id is not None:
        raise InvalidRequestError("force is for a whole run, not a node", "INVALID_REQUEST")
    engine = await connection.engine()
    if node_id is None:
        of_run = pb.CancelRunRequest(run_id=run_id, force=force, reason=reason)
        return await _act(connection, engine.CancelRun, of_run)
    of_node = pb.CancelNodeRequest(run_id=run_id, node_id=node_id, reason=reason)
    return await _act(connection, engine.CancelNode, of_node)


async def approve(
    connection: Connection,
    run_id: str,
    node_id: str,
    *,
    comment: str = "",
    data: Any = None,
    by: str | None = None,
    approval_id: str = "",
) -> RunStatus:
    """Approve a `human` node's request, and give the run's status.

    `data` must fit the request's schema, and `by` defaults to the OS user's name, while a
    named token always answers in its own. With `approval_id`, the answer counts for that request
    and never for a later one.
    """
    yes = encoding.answer(pb.DECISION_APPROVE, run_id, node_id, comment, data, by, approval_id)
    return await _act(connection, (await connection.engine()).RespondApproval, yes)


async def reject(
    connection: Connection,
    run_id: str,
    node_id: str,
    *,
    comment: str = "",
    data: Any = None,
    by: str | None = None,
    approval_id: str = "",
) -> RunStatus:
    """As `approve`, but the node fails with the reason REJECTED."""
    no = encoding.answer(pb.DECISION_REJECT, run_id, node_id, comment, data, by, approval_id)
    return await _act(connection, (await connection.engine()).RespondApproval, no)


async def pause(connection: Connection, run_id: str, reason: str = "") -> RunStatus:
    """Let running nodes finish and start no more, and give the run's status."""
    engine = await connection.engine()
    return await _act(connection, engine.PauseRun, pb.PauseRunRequest(run_id=run_id, reason=reason))


async def resume(connection: Connection, run_id: str) -> RunStatus:
    """Let a paused run go on, and give its status."""
    engine = await connection.engine()
    return await _act(connection, engine.ResumeRun, pb.ResumeRunRequest(run_id=run_id))


async def retry(
    connection: Connection,
    run_id: str,
    from_: str | Iterable[str] | None = None,
    outputs: Mapping[str, Any] | None = None,
    budget: Mapping[str, Any] | None = None,
) -> RunStatus:
    """Make a run that has ended go on, keeping its completed work, and give its status.

    The nodes in `from_` and all after them run again too. `outputs`, by node id, completes
    failed or cancelled nodes without running them. `budget` replaces the run's.
    """
    request = pb.RetryRunRequest(
        run_id=run_id,
        from_nodes=encoding.one_or_several(from_),
        outputs_json=encoding.json_by_node(outputs, "output"),
        budget=encoding.budget_message(budget),
    )
    return await _act(connection, (await connection.engine()).RetryRun, request)


async def fork(
    connection: Connection,
    run_id: str,
    from_: str | Iterable[str] | None = None,
    params: Mapping[str, Any] | None = None,
    input: Input = None,
    request_id: str | None = None,
) -> Run:
    """Start a run that reuses another's results, and return once it is on disk.

    `params`, by node id, and `input` override the earlier run's key by key. What they affect
    runs again, as do the nodes in `from_` and all after them.
    """
    request = pb.ForkRunRequest(
        run_id=run_id,
        from_nodes=encoding.one_or_several(from_),
        params_json=encoding.json_by_node(params, "params"),
        request_id=request_id or "",
        **encoding.input_fields(input),
    )
    response = await connection.change((await connection.engine()).ForkRun, request)
    return decoding.without_details(await runs.details(connection, response.run_id))


async def delete(connection: Connection, run_id: str) -> None:
    """Delete a run that has ended, with its events and values."""
    engine = await connection.engine()
    await connection.change(engine.DeleteRun, pb.DeleteRunRequest(run_id=run_id))


async def _act[Request](
    connection: Connection, method: Unary[Request, Any], request: Request
) -> RunStatus:
    return decoding.run_status((await connection.change(method, request)).status)
