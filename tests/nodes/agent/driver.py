"""An agent on the pure core, whose model is the test."""

import json

from dagwire_server.graph.faults import InvalidGraphError
from tests.core.driver import COMPILER, Driver


def agent(*tools, **params):
    return {"id": "a", "type": "agent", "params": {"prompt": "Go.", "tools": [*tools], **params}}


def reply(run, turn, *calls, text="", **more):
    """Each call is a name and its arguments."""
    made = [
        {"id": f"c{n}", "name": name, "arguments": given} for n, (name, given) in enumerate(calls)
    ]
    run.finish(turn, {"text": text, "tool_calls": made, **more})


def calling(tool, *arguments, **fields):
    """A run whose agent has just called its one tool with each of these."""
    run = Driver.of(agent(tool), **fields)
    name = tool.get("name", tool["type"])
    reply(run, "a/turn-0", *((name, each) for each in arguments))
    return run


def sent(run, node_id):
    return json.loads(run.running[node_id].params_json)


def told(run, turn):
    return [each["content"] for each in sent(run, turn)["messages"] if each["role"] == "tool"]


def output(run, node_id="a"):
    return json.loads(run.state.nodes[node_id].output)


def faults(*nodes):
    try:
        COMPILER.compile(json.dumps({"nodes": nodes}))
    except InvalidGraphError as error:
        return error.faults
    return ()
