"""The params that a node got, worked out again from its run's log and masked."""

from typing import NamedTuple

from dagwire_server.base.masking import SecretChangedError, Secrets
from dagwire_server.base.values import InvalidValueError, encode, quote
from dagwire_server.core.checkpoint import Specs
from dagwire_server.core.children.expander import Expander
from dagwire_server.core.children.replay import Replay, ReplayError
from dagwire_server.core.questions import is_inherited
from dagwire_server.core.records import NodeState, lineage
from dagwire_server.core.scope import RunScope
from dagwire_server.core.sealed import name_secrets, whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import FAILED, NODE_STATUS_NAMES, SETTLED
from dagwire_server.core.values import Values
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.large import LargeValue
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.params import params_problems


class Given(NamedTuple):
    """JSON text. Empty text is no value."""

    params: bytes = b""
    item: bytes = b""
    problem: str = ""
    """Why there are no params."""


def given_to(
    node: NodeState,
    state: RunState,
    values: Values,
    saved: Specs,
    secrets: Secrets,
    compiler: Compiler,
) -> Given:
    """The result is exact: a node's sources have settled, and a retry of them resets it too."""
    secrets, compiler = secrets.unnamed(), compiler.for_run(dry=state.spec.is_dry).lenient()
    try:
        plan = compiler.plan(whole_spec(state, values, secrets, saved))
        name_secrets(plan, secrets, compiler)
        scope = RunScope(state, values, secrets, compiler.limits.value_bytes)
        scope.top.input = plan.spec.input
        replay = Replay(plan.nodes, Expander(state, scope, compiler, plan.spec.templates))
        planned = replay.node(node.id)
    except (SecretChangedError, ReplayError) as error:
        return Given(problem=str(error))

    frames = filter(None, (each.frame for each in lineage(plan.nodes, node.id)))
    items = (scope.inside(frame).root("item") for frame in frames if "item" in frame.names)
    item = next((b"" if isinstance(each, LargeValue) else encode(each) for each in items), b"")
    item = secrets.mask_json(item)
    if planned.child:
        return Given(b"", item, f"its children get them: ask for {quote(node.id + '/0')}")
    if not node.start_time and (node.status != FAILED or is_inherited(node, state)):
        how = "did not run here" if node.status in SETTLED else "has not started"
        return Given(b"", item, f"it is {NODE_STATUS_NAMES[node.status]}, and {how}")
    scope.hides_secrets = True
    try:
        params = scope.params(planned)
    except (EvaluationError, InvalidValueError) as error:
        return Given(b"", item, f"they could not be filled in: {secrets.mask_message(str(error))}")
    if not (node.start_time or (planned.type and any(params_problems(planned.type, params)))):
        return Given(b"", item, "it failed before its params were filled in")
    if planned.body:
        params = params | {"graph": planned.spec.params["graph"]}
    return Given(secrets.mask_json(encode(params)), item)
