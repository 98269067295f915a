"""Which service a node is about to call, so that a silent one cannot take every network slot."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from dagwire_server.base.limits import ID_CHARS, Limits
from dagwire_server.core.scope import RunScope
from dagwire_server.expr import EvaluationError, Template, compile_template
from dagwire_server.graph.plan import PlannedNode

_NAMED_BY = {"http": "url", "tcp": "address", "mcp": "server", "ai": "model"}
_AUTHORITY = re.compile(r"\w+://(?:[^/?#]*@)?([^/?#]*)")
_ROOTS_IN_MEMORY = frozenset({"input", "item"})
_CACHED_TEMPLATES = 256


def service_of(planned: PlannedNode, nodes: Mapping[str, PlannedNode], scope: RunScope) -> str:
    """No output is loaded for this: a service that depends on one is known by its template."""
    kind, params = planned.spec.type, planned.spec.params
    if params is None and planned.parent:
        params = nodes[planned.parent].spec.params  # An agent's turn calls the agent's model.
    text = params.get(_NAMED_BY.get(kind)) if isinstance(params, dict) else None
    if not isinstance(text, str):
        return kind
    if "${{" in (name := _without_path(text)) and not (template := _template(text)).errors:
        with suppress(EvaluationError, KeyError):
            if isinstance(filled := template.render(scope.at(planned)), str):
                name = _without_path(filled)
    return f"{kind} {name[:ID_CHARS].lower()}"


def _without_path(text: str) -> str:
    return url[1] if (url := _AUTHORITY.match(text)) else text


@lru_cache(_CACHED_TEMPLATES)
def _template(text: str) -> Template:
    return compile_template(text, _ROOTS_IN_MEMORY, Limits())
