"""Makes a run's children again from its log, which does not store their definitions."""

from dagwire_server.base.values import quote
from dagwire_server.core.children.expander import Expander
from dagwire_server.core.children.group import ChildGroup
from dagwire_server.core.records import Error, Result
from dagwire_server.graph.plan import PlannedNode


class ReplayError(Exception):
    def __init__(self, node_id: str, cause: Error) -> None:
        message = f"the children of {quote(node_id)} cannot be made again: {cause.message}"
        super().__init__(message)
        self.error = Error(cause.reason, message)


def next_children(group: ChildGroup, parent_id: str) -> list[PlannedNode]:
    """Those that the log says come next. Raises ReplayError."""
    children = group.step(replaying=True)
    if isinstance(children, list):
        return children
    cause = children.error if isinstance(children, Result) else None
    raise ReplayError(parent_id, cause or Error("INTERNAL", "the log has more of them"))


class Replay:
    """For readers of the log. It makes only the children that are asked for."""

    def __init__(self, planned: dict[str, PlannedNode], expander: Expander) -> None:
        self._planned = planned
        self._expander = expander
        self._groups: dict[str, ChildGroup] = {}

    def group(self, parent_id: str) -> ChildGroup:
        if parent_id not in self._groups:
            if not (parent := self.node(parent_id)).grows:
                raise ReplayError(parent_id, Error("INTERNAL", "its definition makes none"))
            self._groups[parent_id] = ChildGroup(self._expander, parent)
        return self._groups[parent_id]

    def node(self, node_id: str) -> PlannedNode:
        """Raises ReplayError."""
        parent_id = self._expander.state.nodes[node_id].parent
        while node_id not in self._planned:
            self.advance(parent_id)
        return self._planned[node_id]

    def advance(self, parent_id: str) -> None:
        children = next_children(self.group(parent_id), parent_id)
        self._planned.update((child.id, child) for child in children)

    def forget(self, parent_id: str) -> None:
        """A retry is about to drop its children."""
        self._groups.pop(parent_id, None)
        for child_id in self._expander.state.nodes[parent_id].children or ():
            self._planned.pop(child_id, None)
            self.forget(child_id)
