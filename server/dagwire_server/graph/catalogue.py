"""What validation and the core know about node types. They are handed this, and no handlers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from dagwire.v1.events_pb2 import WAIT_KIND_PERSON, WAIT_KIND_UNSPECIFIED, WaitKind
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import Json, Location
from dagwire_server.graph.json_schema import Schema


@dataclass(frozen=True, slots=True)
class Objection:
    """Why a type will not take params that its schema allows."""

    param: str
    message: str
    hint: str
    reason: str = "NOT_ALLOWED"


class ParamsProblem(NamedTuple):
    reason: str
    location: Location
    message: str
    hint: str

    def __str__(self) -> str:
        return self.message if self.hint in self.message else f"{self.message} ({self.hint})"


@dataclass(frozen=True, kw_only=True)
class TypeInfo:
    name: str
    description: str
    params_schema: Json = None
    output_schema: Json = None
    checks_output: bool = False
    """Whether each output is held against its schema. The built-in types' need not be."""
    blocking: bool = False
    waits_on_network: bool = False
    """Its handler holds no thread or process, so it takes one of `network_calls`."""
    remote: bool = False
    """Workers run it."""
    idempotent: bool = False
    only_reads: Callable[[Json], bool] | None = None
    """Says which params make a node idempotent although its type is not."""
    never_resent: Callable[[Json], bool] | None = None
    """Says which params let only an idempotent node be retried after a timeout or a crash."""
    evaluate: Callable[[Json], Json] | None = None
    """Makes the type pure: the core calls this on the params instead of starting a handler."""
    wait: WaitKind.ValueType = WAIT_KIND_UNSPECIFIED
    """If set, an attempt is a wait of this kind, which the core begins with the params."""
    estimate_usage: Callable[[Json, int], tuple[int, int, float]] | None = None
    """Each attempt is a model call. Given its params and how many characters it had streamed, this
    gives the input tokens, output tokens and cost of one that a crash cut off."""
    load_prices: Callable[[], None] | None = None
    """Does what is slow in the first `estimate_usage`, and is called in a thread before it."""
    mask_params: Callable[[Json, Secrets], Json] | None = None
    """Masks the params that are sent to a model."""
    uses_service_keys: bool = False
    not_cached: str = ""
    """If `cache` would give a wrong result: why."""
    code_version: str = ""
    """Changes when its handler's code does, so that no result of the old code is reused."""
    is_builtin: bool = True
    """Other types' handlers are users' code, which may spend, read its inputs, or crash."""
    unwind_seconds: float = 1
    """How long a handler that was asked to stop is waited for."""
    cache_variant: Callable[[Json], str] | None = None
    """Gives what else, beside the params, decides a result."""
    grows: Literal["", "graph", "agent"] = ""
    """The core makes children that do its work."""
    disabled_reason: str = ""
    """If the operator has not allowed the type: what would allow it."""
    review: Callable[[Json], Objection | None] | None = None
    """Judges params that fit the schema: at submit, where each one that holds a template is
    `UNKNOWN`, and again as the node starts."""
    check_tools: (
        Callable[[Json, frozenset[Location], Catalogue, Limits], Iterable[ParamsProblem]] | None
    ) = None
    """For a type that calls others as tools: checks them at submit, given where templates are."""
    code_params: Mapping[str, str] = field(default_factory=dict)
    """Params that are executed, and so refuse templates, each with what to use instead."""
    text_params: frozenset[str] = frozenset()
    """Params that are used as text, in which a YAML number such as 3.10 keeps its spelling."""
    url_params: frozenset[str] = frozenset()
    """Params inside which a template's value is percent-encoded."""

    @property
    def asks(self) -> bool:
        return self.wait == WAIT_KIND_PERSON

    @cached_property
    def needs_slot(self) -> bool:
        return not (self.evaluate or self.wait or self.grows)

    @cached_property
    def may_spend(self) -> bool:
        return bool(self.estimate_usage) or not self.is_builtin

    @cached_property
    def checks_params(self) -> bool:
        return bool(self.params_schema or self.review or self.disabled_reason)

    @cached_property
    def params_check(self) -> Schema | None:
        return None if self.params_schema is None else Schema(self.params_schema)

    @cached_property
    def output_check(self) -> Schema | None:
        return Schema(self.output_schema) if self.output_schema else None


NOT_RESENT = "it may have taken effect, so it is sent again only if the node is idempotent"

UNKNOWN: Json = object()
"""Stands for a param whose value depends on a template that is not filled in yet."""

type Catalogue = Mapping[str, TypeInfo]
"""Workers add to it while other threads plan, so copy it before going through it."""
