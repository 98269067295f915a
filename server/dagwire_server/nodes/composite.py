"""The `graph` and `agent` types. They have no handlers: their work is done by their children."""

from dagwire_server.base.limits import AGENT_TOOLS, AGENT_TURNS, APPROVER_COUNT, ID_CHARS
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    object_schema,
    review_by,
)

_NAME = {"type": "string", "minLength": 1, "maxLength": ID_CHARS}
_TEMPLATE = {"type": "string", "pattern": "^[^@]{1,200}(@[0-9]{1,9})?$"}


def _one_of(first: str, second: str, params: Json) -> None:
    if (first in params) == (second in params):
        raise ObjectionError("", f"it needs either {first} or {second}", "give exactly one of them")


GRAPH = Builtin(
    TypeInfo(
        name="graph",
        description="Run a graph as this node's children. The output is that graph's.",
        params_schema=object_schema(
            graph={
                "description": "The graph, or one template that gives it as an object or as text.",
            },
            template={**_TEMPLATE, "description": "A saved template: NAME or NAME@VERSION."},
            input=described("object", "The graph's input."),
            allow_types=described(
                "array", "The types beyond the pure ones that it may use.", items=_NAME
            ),
            secrets=described("array", "The secrets that it may use.", items=_NAME),
        ),
        idempotent=True,
        grows="graph",
        review=review_by(lambda params: _one_of("graph", "template", params)),
    )
)

_TOOL = object_schema(
    type={**_NAME, "description": "A node type, whose params are the model's arguments."},
    template={**_TEMPLATE, "description": "A saved template, whose input is the arguments."},
    mcp={**_NAME, "description": "An MCP server, whose tools are offered."},
    only=described("array", "Of an MCP server, just these tools.", items=_NAME),
    name=described("string", "What the model calls it.", pattern="^[A-Za-z0-9_-]{1,64}$"),
    description=described("string", "What the model is told about it."),
    parameters=described("object", "A JSON Schema that narrows the model's arguments."),
    params=described("object", "Arguments that are fixed, and hidden from the model."),
    approval=described("boolean", "Whether a person must approve each call."),
    approvers=described("array", "Who may.", items=_NAME, minItems=1, maxItems=APPROVER_COUNT),
    timeout_ms=described("number", "The limit on each call.", minimum=0, maximum=10**12),
)

AGENT = Builtin(
    TypeInfo(
        name="agent",
        description="Let a model call tools, turn by turn, until it has an answer.",
        params_schema=object_schema(
            model=described("string", "As for the ai type."),
            prompt=described("string", "The task."),
            messages=described("array", "A conversation to go on with, instead of prompt."),
            system=described("string", "The system prompt."),
            schema=described("object", "A JSON Schema for the answer."),
            max_tokens=described("integer", "The most that the model may write in one turn."),
            temperature=described("number", "As for the ai type."),
            max_turns=described(
                "integer", "The most model calls; 10 by default.", minimum=1, maximum=AGENT_TURNS
            ),
            tools=described(
                "array",
                "Each is the name of a node type, or an object with type, template or mcp.",
                items={**_TOOL, "type": ["string", "object"]},
                maxItems=AGENT_TOOLS,
            ),
        ),
        output_schema=object_schema(
            ["text", "turns"],
            text=described("string", "The model's last reply."),
            json=described(None, "The answer, if there is a schema."),
            turns=described("integer", "How many times the model was called."),
        ),
        idempotent=True,
        grows="agent",
        review=review_by(lambda params: _one_of("prompt", "messages", params)),
    )
)
