"""A `human` node: the question, who may answer it, and what the answer makes of the node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.errors import InvalidRequestError, NotPermittedError, WrongStateError
from dagwire_server.base.limits import QUESTION_BYTES
from dagwire_server.base.masking import MASK, Secrets
from dagwire_server.base.values import Json, decode, encode, quote, shorten
from dagwire_server.core.journal import Journal
from dagwire_server.core.questions import CHANGED_INPUT, CHANGED_PARAMS, FORKED_FROM, was_supplied
from dagwire_server.core.records import Answer, Error, NodeState, lineage
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import NODE_STATUS_NAMES, WaitKind
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.json_schema import Schema
from dagwire_server.graph.plan import PlannedNode

_OUTPUTS_SHOWN, _OUTPUT_CHARS, _NOTES_CHARS = 10, 1000, 16_000


@dataclass(frozen=True)
class CallQuestion:
    """Supplies the params of the question before a call, and checks an approver's edits."""

    params: Json
    refusal: Callable[[Json], str]
    """Given the answer's data: why the call cannot be made with it."""

    def __call__(self) -> Json:
        return self.params


def ask(journal: Journal, node: NodeState, params: Json, timeout_ms: float) -> None:
    if params.get("auto_approve"):
        settle(journal, node, Answer(approved=True, automatic=True))
        return
    context, schema = (encode(params[k]) if k in params else b"" for k in ("context", "schema"))
    due = journal.now + int(timeout_ms * 1000) if timeout_ms else 0
    approvers, bars_submitter = params.get("approvers", []), params.get("not_submitter", False)
    journal.asked(node, params["prompt"], context, schema, approvers, bars_submitter, due)


class RetryNotes:
    """Tells the person what a retry or a fork has changed, which the prompt cannot know."""

    def __init__(self, state: RunState, scope: RunScope) -> None:
        self._nodes = state.nodes
        self._origin = state.spec.origin
        self._scope = scope

    def added_to(self, params: Json, node: NodeState) -> Json:
        notes = [*self._forked(), *self._supplied]
        if any(each.generation for each in lineage(self._nodes, node.id)):
            notes = ["A retry asks this afresh: approving runs the pending work after it.", *notes]
        if not notes:
            return params
        # Cut here, or a long prompt would push the notes past the journal's limit.
        prompt = params["prompt"][: QUESTION_BYTES - _NOTES_CHARS]
        return params | {"prompt": "\n".join([prompt, "", *notes])}

    def _forked(self) -> list[str]:
        notes = {
            FORKED_FROM: "This run is a fork of",
            CHANGED_PARAMS: "Forking changed the params of:",
            CHANGED_INPUT: "Forking changed the input:",
        }
        return [f"{note} {self._origin[key]}" for key, note in notes.items() if key in self._origin]

    @cached_property
    def _supplied(self) -> list[str]:
        nodes = [node for node in self._nodes.values() if was_supplied(node)]
        notes = [
            f"A retry gave {quote(node.id)} this output instead of running it: "
            + shorten(self._scope.text(node.output).decode(), _OUTPUT_CHARS)
            for node in nodes[:_OUTPUTS_SHOWN]
        ]
        if others := len(nodes) - len(notes):
            notes.append(f"It gave outputs to {others:,} more nodes, which the run shows.")
        return notes


def is_news(node: NodeState, answer: Answer, approval_id: str, secrets: Secrets) -> bool:
    """True for the answer that counts, and False for the same again. Any other is refused."""
    approval, name = node.approval, quote(node.id)
    if approval and approval_id not in ("", approval.approval_id):
        raise WrongStateError(
            f"the latest request of node {name} is {quote(approval.approval_id)}, "
            f"not {quote(approval_id)}"
        )
    if approval and (first := approval.answer):
        masked = answer._replace(
            comment=secrets.mask_message(answer.comment),
            data_json=secrets.mask_json(answer.data_json.encode()).decode(),
        )
        if first == masked:
            return False
        raise WrongStateError(f"node {name} was already {_verdict(first)}")
    if not approval or not node.waits_for(WaitKind.PERSON):
        status = NODE_STATUS_NAMES[node.status]
        advice = ": answer its children, which the inbox lists" if node.children else ""
        raise WrongStateError(f"node {name} is {status}, and has no open request{advice}")
    return True


def check_answer(planned: PlannedNode, state: RunState, scope: RunScope, answer: Answer) -> None:
    """Refuses an answer to an open request, if it is the wrong person's or has the wrong data."""
    approval = state.nodes[planned.id].approval
    assert approval
    approvers, schema = approval.approvers, decode(approval.schema_json or "null")
    if MASK in approval.schema_json or MASK in "".join(approvers):
        params = _params(planned, scope)
        approvers, schema = params.get("approvers", ()), params.get("schema")
    if approvers and answer.responder not in approvers:
        shown = ", ".join(map(quote, approval.approvers))
        raise NotPermittedError(f"{quote(answer.responder)} is not among the approvers: {shown}")
    if answer.responder in approval.barred:
        raise _barred(answer.responder)
    if schema is not None and (answer.approved or answer.data_json):
        mismatches = Schema(schema).mismatches(decode(answer.data_json or "{}"))
        if problems := "; ".join(mismatch.describe("data") for mismatch in mismatches):
            problems = scope.secrets.mask_message(problems)
            raise InvalidRequestError(f"the data does not fit the schema: {problems}")
    if isinstance(question := planned.supply, CallQuestion):
        edits = decode(answer.data_json or "null") if answer.approved else None
        if edits is not None and (refusal := question.refusal(edits)):
            raise InvalidRequestError(
                f"the data cannot replace the call's arguments: "
                f"{scope.secrets.mask_message(refusal)}; give an object of the arguments to change"
            )
    elif answer.responder in state.authors and _params(planned, scope).get("not_submitter"):
        raise _barred(answer.responder)  # They became an author after the question was asked.


def _params(planned: PlannedNode, scope: RunScope) -> Json:
    try:
        return scope.params(planned)
    except EvaluationError as error:
        raise WrongStateError(f"the answer cannot be checked: {error}") from None


def settle(journal: Journal, node: NodeState, answer: Answer) -> None:
    journal.answered(node, answer)
    conclude(journal, node, answer)


def conclude(journal: Journal, node: NodeState, answer: Answer) -> None:
    output = encode(
        {
            "approved": answer.approved,
            "by": answer.responder,
            "comment": answer.comment,
            "data": decode(answer.data_json or "null"),
            "automatic": answer.automatic,
        }
    )
    if answer.approved:
        journal.completed(node, output)
    else:
        message = ": ".join(filter(None, [_verdict(answer), answer.comment]))
        journal.failed(node, Error("REJECTED", message, ErrorKind.REJECTED), output, b"")


def _barred(name: str) -> NotPermittedError:
    return NotPermittedError(
        f"{quote(name)} submitted the run or changed what it does, so another must answer"
    )


def _verdict(answer: Answer) -> str:
    verdict = "approved" if answer.approved else "rejected"
    if answer.automatic:
        return f"{verdict} automatically"
    return f"{verdict} by {quote(answer.responder)}" if answer.responder else verdict
