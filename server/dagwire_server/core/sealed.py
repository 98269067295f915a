"""The originals of what is stored masked. They are encrypted, and only a run's nodes get them."""

from collections.abc import Mapping

import msgspec

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import ID_CHARS
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import encode, quote, shorten
from dagwire_server.core.records import NodeState, Result, Stored, Value
from dagwire_server.core.state import RunState
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import GraphSpec, RunSpec, decode_run_spec
from dagwire_server.graph.tools import types_named


def seal_result(result: Result, secrets: Secrets) -> bytes:
    reason, message = result.error[:2] if result.error else ("", "")
    error = (text.encode(errors="backslashreplace") for text in (reason, message))
    return secrets.seal([result.output, result.failures, result.metadata, *error])


def unseal_result(node: NodeState, values: Mapping[str, bytes], secrets: Secrets) -> Result:
    """Raises SecretChangedError."""
    what = f"the result of node {quote(node.id)}"
    output, failures, metadata, reason, message = secrets.unseal(values[node.sealed], what)
    error = node.error and node.error._replace(
        reason=shorten(reason.decode(), ID_CHARS), message=shorten(message.decode())
    )
    return Result(output, error, failures, metadata)


def mask_spec(spec: RunSpec, secrets: Secrets) -> tuple[bytes, bytes]:
    """Its text as it may be stored and, if that is masked, its sealed original."""
    # The author wrote this text, so only what cannot be a coincidence is taken for a secret.
    text, secrets = encode(spec), secrets.unnamed()
    if (masked := secrets.mask_json(text)) is text:
        return text, b""
    try:
        is_whole = _names(decode_run_spec(masked).graph) == _names(spec.graph)
    except msgspec.ValidationError:
        is_whole = False
    if not is_whole:
        raise InvalidRequestError(
            "a secret is written out in a name, a label or an id, where it cannot be masked: "
            "leave it out, and write ${{ secrets.NAME }} in the params that need it"
        )
    return masked, secrets.seal([text])


def whole_spec(state: RunState, values: Mapping[str, bytes], secrets: Secrets | None) -> RunSpec:
    """The run's graph, with the nodes that it has been sent since.

    It is masked unless `secrets` are given. Raises SecretChangedError.
    """

    def original(sealed_id: str) -> RunSpec | None:
        if not (secrets and sealed_id):
            return None
        return decode_run_spec(secrets.unseal(values[sealed_id], "the run's graph or input")[0])

    def shown(value: Value) -> RunSpec:
        return decode_run_spec(values[value.value_id] if isinstance(value, Stored) else value)

    spec = original(state.sealed_spec) or state.spec
    extensions = [
        original(state.sealed_extensions.get(index, "")) or shown(value)
        for index, value in enumerate(state.extensions)
    ]
    return spec.extended(extensions) if extensions else spec


def name_secrets(plan: Plan, secrets: Secrets, compiler: Compiler) -> None:
    """From now on, a run's view masks even the short and ordinary secrets that the plan uses."""
    if secrets.has_ordinary:
        lenient = compiler.lenient()
        saved = (lenient.compile_body(body, 1) for body in plan.spec.templates.values())
        kinds = filter(None, map(compiler.catalogue.get, types_named(plan.spec)))
        secrets.name(
            plan.secrets.union(*(body.secrets for body in saved)),
            hidden_too=any(kind.uses_service_keys or kind.grows == "agent" for kind in kinds),
        )


def sealed_ids(state: RunState) -> list[str]:
    of_nodes = (node.sealed for node in state.nodes.values()) if state.has_sealed_results else ()
    return [*filter(None, (state.sealed_spec, *state.sealed_extensions.values(), *of_nodes))]


def _names(graph: GraphSpec) -> object:
    return graph.name, graph.labels, [(node.id, node.type, node.label) for node in graph.nodes]
