"""What a fork takes over from the earlier run."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping

from dagwire_server.base.errors import InvalidRequestError, WrongStateError
from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import Json, encode, quote, shorten
from dagwire_server.core.commands import Inherit, Inherited
from dagwire_server.core.composites import held_by
from dagwire_server.core.questions import (
    CHANGED_INPUT,
    CHANGED_PARAMS,
    SUPPLIED_METADATA,
    is_supplied,
    needed_sources,
)
from dagwire_server.core.records import NodeState, Stored, lineage, logged_sequence
from dagwire_server.core.retry_fork.coverage import acted, lapsed_approvals
from dagwire_server.core.retry_fork.kept import work_to_keep
from dagwire_server.core.retry_fork.retry import in_order, to_redo, top_level
from dagwire_server.core.routing import EdgeEvaluator
from dagwire_server.core.scope import LostResultError, RunScope
from dagwire_server.core.sealed import sealed_value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, SETTLED
from dagwire_server.core.values import Values
from dagwire_server.expr import EvaluationError, Scope
from dagwire_server.expr.tokens import template_end
from dagwire_server.graph.plan import Plan, PlannedNode, with_ancestors, with_descendants
from dagwire_server.graph.spec import RunSpec
from dagwire_server.graph.tools import may_ask

_LABEL_CHARS = 500
_STRING = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*{mark}" for mark in "'\"")
_INPUT_PATH = re.compile(rf"{_STRING}|(?<![\w.])(input)\b(?:\.(\w+)(?![\w-]))?")


def change_labels(spec: RunSpec, earlier: RunSpec) -> dict[str, str]:
    """They include what earlier forks changed, or forking twice would hide a change."""
    params, old_params = ({node.id: node.params for node in s.graph.nodes} for s in (spec, earlier))
    parts = {CHANGED_PARAMS: (params, old_params), CHANGED_INPUT: (spec.input, earlier.input)}
    labels = {}
    for label, (new, old) in parts.items():
        names = [*_changed_keys(new, old), *earlier.origin.get(label, "").split(", ")]
        if text := ", ".join(dict.fromkeys(filter(None, names))):
            labels[label] = shorten(text, _LABEL_CHARS)
    return labels


def check_questions_stand(plan: Plan, earlier: Plan) -> None:
    """Refuses new params that change a question, or take a node out from behind one."""
    templates = earlier.spec.templates
    for node in plan.nodes.values():
        old = earlier.nodes[node.id]
        if encode(node.spec.params) == encode(old.spec.params):
            continue
        _check_question_stands(node, old.spec.params, templates)
        needed = with_ancestors(plan.nodes, needed_sources(node))
        for source in sorted(with_ancestors(earlier.nodes, needed_sources(old)) - needed):
            spec = earlier.nodes[source].spec
            if may_ask(spec.type, spec.params, templates, in_agents=False):
                raise InvalidRequestError(
                    f"with these params {quote(node.id)} would no longer need the approval of "
                    f"{quote(source)}: keep reading the outputs that it read, or submit a new graph"
                )


def inheritance(
    plan: Plan,
    earlier: RunState,
    earlier_spec: RunSpec,
    values: Values,
    secrets: Secrets,
    limits: Limits,
    from_nodes: Collection[str],
) -> Inherit:
    """`plan` is the fork's: the same nodes as the earlier run's, with other params or input."""
    before, after = (RunScope(earlier, values, secrets, limits.value_bytes) for _ in range(2))
    before.top.input, after.top.input = earlier_spec.input, plan.spec.input
    new_input = encode(before.top.input) != encode(after.top.input)
    old_params = {node.id: node.params for node in earlier_spec.graph.nodes}
    changed = [
        node_id
        for node_id, node in plan.nodes.items()
        if encode(node.spec.params) != encode(old_params[node_id])
        or (new_input and _as_seen_in(before, node) != _as_seen_in(after, node))
    ]
    edges = EdgeEvaluator(plan, earlier, before)
    named = top_level(earlier, from_nodes)
    own, rest = to_redo(plan.nodes, earlier, edges, named)
    redo = own | rest | with_descendants(plan.nodes, changed)
    void = [name for name in plan.nodes if name not in redo and edges.voided(name)]
    redo |= with_descendants(plan.nodes, void)
    # An approval stays with the earlier run, which may still act on it, be it after a retry.
    lapsed = lapsed_approvals(plan.nodes, redo, edges.questions)
    _check_repeats(earlier, plan, own | rest, named, changed)
    wanted = with_descendants(plan.nodes, [*named, *changed])
    done = work_to_keep(
        plan.nodes, earlier, edges.questions, redo=redo, lapsed=lapsed, named=wanted
    )
    redo = (redo | with_descendants(plan.nodes, lapsed)) - done

    def inherit(node: NodeState) -> Inherited:
        try:
            output, error, failures, metadata = before.result(node)
        except LostResultError as lost:
            raise WrongStateError(str(lost)) from None
        rest = error, node.skip_reason, failures, values[sealed_value(node)] if node.sealed else b""
        return Inherited(node.id, node.status, output, metadata, *rest)

    kept = in_order(plan.nodes, plan.nodes.keys() - redo)
    outputs = [earlier.nodes[node_id].output for node_id in kept]
    held = {
        each for output in outputs if isinstance(output, Stored) for each in held_by(output, values)
    }
    in_events = {each for each in held if logged_sequence(earlier.run_id, each)}
    if (size := sum(each.size_bytes for each in in_events)) > (most := limits.memory_bytes // 4):
        what, name = "the size of the small outputs to copy", "a quarter of memory_bytes"
        raise WrongStateError(f"{over_limit(what, size, most, name)}: retry the run instead")
    parts = sorted(in_events.difference(outputs))
    copied = {each.value_id: values[each] for each in parts}
    inherited = [inherit(earlier.nodes[node_id]) for node_id in kept]
    for node in inherited:
        if is_supplied(earlier.nodes[node.node_id]):
            node.metadata_json = SUPPLIED_METADATA.encode()
    return Inherit(inherited, sorted(each.value_id for each in held - in_events), copied)


def _changed_keys(new: Mapping[str, Json], old: Mapping[str, Json]) -> list[str]:
    return [
        key
        for key in {**new, **old}
        if key not in new or key not in old or encode(new[key]) != encode(old[key])
    ]


def _check_question_stands(node: PlannedNode, old: Json, templates: Mapping[str, Json]) -> None:
    """Refuses new params that decide whether a person is asked, who it is, or what they see."""
    if not may_ask(node.spec.type, old, templates):
        return
    given = (
        each if isinstance(each, dict) else {"params": each} for each in (node.spec.params, old)
    )
    for key in _changed_keys(*given):
        is_free = {"graph": key == "input", "agent": key not in ("tools", "params", "$literal")}
        if not is_free.get(node.spec.type):
            raise InvalidRequestError(
                f"a fork cannot change {quote(key)} of {quote(node.id)}, which asks for an "
                "approval: fork without that to ask again, or submit a new graph"
            )


def _check_repeats(
    earlier: RunState, plan: Plan, redo: set[str], named: Collection[str], changed: Collection[str]
) -> None:
    """Refuses to repeat a side effect that is under way, or done inside an unfinished parent."""
    wanted = with_descendants(plan.nodes, named)
    different = with_descendants(plan.nodes, changed)
    for node in filter(acted, earlier.nodes.values()):
        *_, top = lineage(earlier.nodes, node.id)
        if top.id in wanted:
            continue
        if node.status not in SETTLED:
            problem, instead = "is still running", "wait for it"
        elif node.status == COMPLETED != top.status and top.id in redo and top.id not in different:
            problem, instead = "has run", "let the earlier run finish, with a retry if it failed"
        else:
            continue
        raise WrongStateError(
            f"{quote(node.id)} {problem} and is not idempotent, and the fork would run it again: "
            f"{instead}, or give `from` as {quote(top.id)} if that is wanted"
        )


def _as_seen_in(scope: RunScope, node: PlannedNode) -> list[bytes | None]:
    """All that the input can decide about a node."""
    readers: list[tuple[Callable[[Scope], Json], str]]
    readers = [
        (link.condition.evaluate, link.source) for link in node.links or () if link.condition
    ]
    readers += [(node.condition.evaluate, "")] if node.condition else []
    readers += [(node.items, "")] if node.items else []
    if node.child:
        # Its children's params cannot be filled in here, but they show what they read.
        readers.append((lambda within: _input_read_by(node, within.root("input")), ""))
    elif node.template:
        readers.append((node.template.render, ""))
    seen: list[bytes | None] = []
    for read, source in readers:
        try:
            seen.append(encode(read(scope.at(node, source))))
        except EvaluationError:
            seen.append(None)
    return seen


def _input_read_by(node: PlannedNode, given: dict[str, Json]) -> Json:
    """The members of the input that its expressions name, or all of it if one takes it whole."""
    paths = (path for text in _expressions(node) for path in _INPUT_PATH.finditer(text))
    keys = {path[2] for path in paths if path[1]}
    return given if None in keys else {key: given[key] for key in sorted(keys & given.keys())}


def _expressions(node: PlannedNode) -> Iterator[str]:
    if isinstance(node.spec.until, str):
        yield node.spec.until
    for placeholder in node.template.placeholders if node.template else ():
        assert node.template
        text = node.template.skeleton
        for step in placeholder:
            text = text[step]
        for opening in re.finditer(r"\$\{\{", text):
            yield text[opening.end() : template_end(text, opening.end())]
