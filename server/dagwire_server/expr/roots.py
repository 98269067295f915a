"""Where a path may start, and the record of what one expression reads there."""

from dagwire_server.base.values import Json, quote
from dagwire_server.expr import hints
from dagwire_server.expr.budget import Evaluator
from dagwire_server.expr.errors import SourceError
from dagwire_server.expr.large import LargeValue
from dagwire_server.expr.paths import Step
from dagwire_server.expr.scope import NO_STAND_INS, NODE_FIELDS, Reads, Scope, StandIn

_SOLE_FIELDS = {"run": "id", "node": "key"}
_NOTHING: frozenset[str] = frozenset()


class Roots:
    """Every read of a scope goes through this, so that `reads` cannot miss a node or a secret."""

    __slots__ = (
        "_allowed",
        "_needs",
        "_nodes",
        "expected",
        "guards",
        "opened",
        "secrets",
        "stand_in",
    )

    def __init__(self, allowed: frozenset[str]) -> None:
        self._allowed = allowed
        self._nodes: list[str] = []
        self._needs: list[tuple[str, StandIn | None]] = []
        self.expected: list[str] = []
        """The nodes whose output is read under a guard."""
        self.opened: list[str] = []
        """The root of each path so far."""
        self.stand_in: StandIn | None = None
        """What is tried before the path that is being compiled."""
        self.secrets: list[str] = []
        self.guards = 0
        """How many `??` and `exists()` enclose the path that is being compiled."""

    def reads(self) -> Reads:
        needs = [name for name, _ in self._needs if name not in self.expected]
        firm = {name for name, stand_in in self._needs if not stand_in}
        stand_ins: dict[str, tuple[StandIn, ...]] = {}
        for name, stand_in in self._needs:
            if stand_in and name not in firm:
                stand_ins[name] = (*stand_ins.get(name, ()), stand_in)
        return Reads(
            _freeze(self._nodes),
            _freeze(needs),
            _freeze(self.secrets),
            stand_ins or NO_STAND_INS,
            _freeze(self.expected),
        )

    def open(self, root: str, steps: list[Step], offset: int) -> tuple[Evaluator, int]:
        """What fetches the start of a path, and how many of `steps` that takes."""
        if root not in self._allowed:
            name = quote(root)
            what = (
                f"{name} is not available here" if root in hints.ROOTS else f"unknown name {name}"
            )
            raise SourceError(what, offset, hints.root(root, steps, self._allowed))
        self.opened.append(root)
        if root == "nodes":
            return self._open_node(steps, offset)
        if root == "secrets":
            self.secrets.append(_one_name(root, steps, offset, "secrets.NAME"))
        elif root in _SOLE_FIELDS and steps != [field := _SOLE_FIELDS[root]]:
            hint = f"write `{root}.{field}`, or `nodes.ID.output` to read a node"
            raise SourceError(f'"{root}" has only the field "{field}"', offset, hint)
        return lambda scope, budget: scope.root(root), 0

    def _open_node(self, steps: list[Step], offset: int) -> tuple[Evaluator, int]:
        node = _one_name("nodes", steps, offset, "nodes.ID.output` or `nodes['any id'].output")
        self._nodes.append(node)
        if len(steps) == 1:
            self._read_output(node)
            return lambda scope, budget: _all_fields(scope, node), 1
        field = str(steps[1])
        if field not in NODE_FIELDS:
            hint = hints.choose(field, NODE_FIELDS, "a node's fields")
            hint += f"; what it produced is under `output`, as in `output.{field}`"
            raise SourceError(f"unknown node field {quote(field)}", offset, hint)
        if field == "output":
            self._read_output(node)
        return lambda scope, budget: scope.node_field(node, field), 2

    def _read_output(self, node: str) -> None:
        if self.guards:
            self.expected.append(node)
        else:
            self._needs.append((node, self.stand_in))


def _all_fields(scope: Scope, node: str) -> Json:
    fields = {field: scope.node_field(node, field) for field in NODE_FIELDS}
    if isinstance(fields["output"], LargeValue):
        raise fields["output"].error()
    return fields


def fixed_kind(root: str, steps: list[Step]) -> str | None:
    """The kind of a singular path's value, where no data can change it."""
    if root == "nodes" and len(steps) <= 2:
        return "an object" if len(steps) == 1 else "a string" if steps[1] == "status" else None
    return "a string" if root in ("run", "node", "secrets") and len(steps) == 1 else None


def _one_name(root: str, steps: list[Step], offset: int, example: str) -> str:
    if not steps or not isinstance(steps[0], str):
        raise SourceError(f'"{root}" must be followed by one name', offset, f"write `{example}`")
    return steps[0]


def _freeze(names: list[str]) -> frozenset[str]:
    """An empty set takes 216 bytes, and a large plan would hold a million of them."""
    return frozenset(names) if names else _NOTHING
