"""A run's plan, which may lack what had completed by its checkpoint, and its next checkpoint."""

from msgspec.structs import replace

from dagwire_server.base.limits import CHECKPOINT_EVENTS
from dagwire_server.core import checkpoint
from dagwire_server.core.checkpoint import Specs
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.core.values import NotLoadedError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import RunSpec, decode_run_spec


class RunPlan:
    def __init__(
        self, plan: Plan, state: RunState, compiler: Compiler, saved: Specs, *, is_partial: bool
    ) -> None:
        self.plan = plan
        self.is_partial = is_partial
        """Whether it lacks nodes that had completed when the run was loaded."""
        self.is_wanted_whole = False
        self._state = state
        self._compiler = compiler
        self._saved_whole = saved.whole if is_partial else b""
        self._checkpointed = saved.sequence, saved.extension_count
        self._extensions: list[RunSpec] = []
        """Those that `plan.spec` does not have."""

    def whole(self) -> Plan:
        """It may be slow, and can be called in another thread."""
        text = self._saved_whole
        return self._compiler.lenient().plan(decode_run_spec(text)) if text else self.plan

    def require_whole(self) -> None:
        """Raises NotLoadedError once, so that the run's owner can plan the rest in a thread."""
        if self.is_partial and not self.is_wanted_whole:
            self.is_wanted_whole = True
            raise NotLoadedError([])
        self.complete()

    def complete(self, whole: Plan | None = None) -> None:
        """Extending, retrying and ending a run each need all of its plan."""
        if not self.is_partial:
            return
        whole, plan, nodes = whole or self.whole(), self.plan, self._state.nodes
        live = {
            name: node
            for name, node in plan.nodes.items()
            if node.parent or nodes[name].status != COMPLETED
        }
        plan.nodes.clear()
        plan.nodes |= whole.nodes | live
        whole.spec.templates = plan.spec.templates  # The expander shares this very dict.
        plan.spec, plan.output, self._saved_whole = whole.spec, whole.output, b""
        self.is_partial = self.is_wanted_whole = False

    def add(self, extension: RunSpec) -> None:
        self.plan.spec.templates |= extension.templates | self.plan.spec.templates
        self._extensions.append(extension)

    def without_children(self) -> tuple[Plan, bool]:
        """A copy for a new scheduler, and whether the state has children that it must replay."""
        plan, planned, nodes = replace(self.plan), self.plan.nodes, self._state.nodes
        if not self._state.sequence:
            return plan, False
        parents = (name for name, node in planned.items() if node.grows and not node.parent)
        if has_children := any(nodes[name].children for name in parents):
            plan.nodes = {name: node for name, node in planned.items() if not node.parent}
        elif len(planned) > len(nodes):
            plan.nodes = {name: planned[name] for name in nodes}
        return plan, has_children

    @property
    def wants_checkpoint(self) -> bool:
        state, (sequence, extension_count) = self._state, self._checkpointed
        if state.sealed_spec or state.sealed_extensions:
            return False
        is_outdated = sequence and extension_count != len(state.extensions)
        return bool(is_outdated) or state.sequence - sequence >= CHECKPOINT_EVENTS

    def checkpoint(self) -> bytes:
        state = self._state
        self.complete()
        self._checkpointed = state.sequence, len(state.extensions)
        return checkpoint.save(state, self.plan, self.plan.spec.extended(self._extensions))
