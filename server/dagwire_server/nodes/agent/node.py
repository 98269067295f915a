"""The `agent` type's schemas. It has no handler: its work is done by its children."""

from dagwire_server.base.limits import AGENT_TOOLS, AGENT_TURNS, APPROVER_COUNT
from dagwire_server.base.values import Json
from dagwire_server.core.children.expander import ParentType
from dagwire_server.nodes.agent.checks import agent_problems
from dagwire_server.nodes.agent.loop import Agent, from_last_turn
from dagwire_server.nodes.agent.options import NODE_OPTIONS
from dagwire_server.nodes.ai.schemas import SETTINGS
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    object_schema,
    review_by,
)
from dagwire_server.nodes.subgraph import NAME, TEMPLATE

_TOOL = object_schema(
    type={**NAME, "description": "A node type, whose params are the model's arguments."},
    template={**TEMPLATE, "description": "A saved template, whose input is the arguments."},
    mcp={**NAME, "description": "An MCP server, whose tools are offered."},
    only=described("array", "Of an MCP server, just these tools.", items=NAME),
    name=described("string", "What the model calls it.", pattern="^[A-Za-z0-9_-]{1,64}$"),
    description=described("string", "What the model is told about it."),
    parameters=described("object", "A JSON Schema that narrows the model's arguments."),
    params=described("object", "Arguments that are fixed, and hidden from the model."),
    approval={
        **object_schema(
            **{"if": {"type": ["boolean", "string"]}}, timeout={"type": ["number", "string"]}
        ),
        "type": ["boolean", "string", "object"],
        "description": "Whether a person must approve a call: true, a bare condition on "
        "`arguments`, or {if, timeout}.",
    },
    approvers=described("array", "Who may.", items=NAME, minItems=1, maxItems=APPROVER_COUNT),
    timeout_ms=described("number", "The limit on each call.", minimum=0, maximum=10**12),
    **{name: described(None, f"As a node's {name}, for each call.") for name in NODE_OPTIONS},
)


def _check(params: Json) -> None:
    if "prompt" not in params and not params.get("messages"):
        raise ObjectionError("", "it needs a prompt or messages", "give either of them, or both")
    if params.get("prompt", ...) in (None, ""):
        raise ObjectionError("prompt", "the prompt is empty", "say what to do")


AGENT = Builtin(
    ParentType(
        name="agent",
        description="Let a model call tools, turn by turn, until it has an answer.",
        params_schema=object_schema(
            prompt=described(None, "The task: text, or parts and files as for the ai type."),
            messages=described("array", "A conversation to go on with, before the prompt."),
            **SETTINGS,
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
            ["text", "turns", "messages"],
            text=described("string", "The model's last reply."),
            json=described(None, "The answer, if there is a schema."),
            turns=described("integer", "How many times the model was called."),
            messages=described("array", "The conversation, for a later ai or agent node."),
        ),
        idempotent=True,
        grows="agent",
        expand=lambda expander, node: Agent(expander, node).steps(),
        retryable_children=from_last_turn,
        check_tools=agent_problems,
        review=review_by(_check),
        text_params=frozenset({"prompt", "system", "stop"}),
    )
)
