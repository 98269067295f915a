"""The originals of what is stored masked. They are encrypted, and only a run's nodes get them."""

from typing import cast

import msgspec

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import ID_CHARS
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import encode, quote, shorten
from dagwire_server.core.checkpoint import NO_SPECS, Specs
from dagwire_server.core.records import NodeState, Result, Stored, Value, size_of
from dagwire_server.core.state import RunState
from dagwire_server.core.values import Values
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import GraphSpec, RunSpec, decode_run_spec
from dagwire_server.graph.tools import types_named


def seal_result(result: Result, secrets: Secrets) -> bytes:
    reason, message = result.error[:2] if result.error else ("", "")
    error = (text.encode(errors="backslashreplace") for text in (reason, message))
    output = b"" if isinstance(result.output, Stored) else result.output
    return secrets.seal([output, result.failures, result.metadata, *error])


def sealed_value(node: NodeState) -> Stored:
    """Its size is about that of the masked output."""
    return Stored(node.sealed, size_of(node.output))


def unseal_result(node: NodeState, values: Values, secrets: Secrets) -> Result:
    """Raises SecretChangedError."""
    what = f"the result of node {quote(node.id)}"
    sealed = values[sealed_value(node)]
    output, failures, metadata, reason, message = secrets.unseal(sealed, what)
    error = node.error and node.error._replace(
        reason=shorten(reason.decode(), ID_CHARS), message=shorten(message.decode())
    )
    is_reference = not output and isinstance(node.output, Stored)
    return Result(cast(Stored, node.output) if is_reference else output, error, failures, metadata)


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


def whole_spec(
    state: RunState, values: Values, secrets: Secrets | None, saved: Specs = NO_SPECS
) -> RunSpec:
    """The run's graph, with the nodes that it has been sent since.

    It is masked unless `secrets` are given. Raises SecretChangedError.
    """

    def original(sealed_id: str) -> RunSpec | None:
        if not (secrets and sealed_id):
            return None
        sealed = values[Stored(sealed_id, 0)]
        return decode_run_spec(secrets.unseal(sealed, "the run's graph or input")[0])

    def shown(value: Value) -> RunSpec:
        return decode_run_spec(values[value] if isinstance(value, Stored) else value)

    spec = (
        decode_run_spec(saved.whole) if saved.whole else original(state.sealed_spec) or state.spec
    )
    extensions = [
        original(state.sealed_extensions.get(index, "")) or shown(value)
        for index, value in enumerate(state.extensions)
        if index >= saved.extension_count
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


def spec_values(state: RunState, saved: Specs) -> list[Stored]:
    """The values that `whole_spec` reads."""
    sealed = filter(None, (state.sealed_spec, *state.sealed_extensions.values()))
    extensions = (
        value for value in state.extensions[saved.extension_count :] if isinstance(value, Stored)
    )
    return [*(Stored(value_id, 0) for value_id in sealed), *extensions]


def _names(graph: GraphSpec) -> object:
    return graph.name, graph.labels, [(node.id, node.type, node.label) for node in graph.nodes]
