"""What a plan's text shows of the tools and sub-graphs that its nodes will run."""

from collections.abc import Mapping

from dagwire_server.base.values import Json
from dagwire_server.graph.spec import RunSpec

TURN_PARAMS = ("model", "prompt", "messages", "system", "schema", "max_tokens", "temperature")


def tools_of(params: Json) -> list[Json]:
    return [{"type": tool} if isinstance(tool, str) else tool for tool in params.get("tools", ())]


def type_of(tool: Json) -> str:
    """Of the node that makes a call."""
    return str(tool.get("type") or ("mcp" if "mcp" in tool else "graph"))


def needs_approval(tool: Json) -> bool:
    return bool(tool.get("approval", "approvers" in tool))


def may_ask(
    node_type: str, params: Json, templates: Mapping[str, Json], *, in_agents: bool = True
) -> bool:
    """Whether a node is a question for a person, or can have one among its children."""
    pending, seen = [(node_type, params)], set()
    askers = {"human", "agent"} if in_agents else {"human"}
    while pending:
        node_type, params = pending.pop()
        if node_type == "agent" and not in_agents:
            continue
        params = params if isinstance(params, dict) else {}
        if node_type == "human" or (node_type in ("agent", "graph") and "$literal" in params):
            return True
        if node_type == "agent":
            tools = [tool for tool in tools_of(params) if isinstance(tool, dict)]
            pending += [
                ("human" if needs_approval(tool) else type_of(tool), tool) for tool in tools
            ]
        elif node_type == "graph" and (name := str(params.get("template", ""))) not in seen:
            seen |= {name} - {""}
            body = templates.get(name, {}) if name else params.get("graph")
            if isinstance(body, dict):
                pending += [(node["type"], node.get("params")) for node in body.get("nodes", ())]
            elif askers.intersection(map(str, params.get("allow_types", ()))):
                return True
    return False


def types_named(spec: RunSpec) -> set[str]:
    """The types of a run's nodes, and of the children that its text already shows."""
    found: set[str] = set()
    pending = [(node.type, node.params) for node in spec.graph.nodes]
    pending += [("graph", {"graph": body}) for body in spec.templates.values()]
    while pending:
        node_type, params = pending.pop()
        found.add(node_type)
        if node_type == "agent" and isinstance(params, dict):
            found.update(type_of(tool) for tool in tools_of(params) if isinstance(tool, dict))
        elif node_type == "graph" and isinstance(body := (params or {}).get("graph"), dict):
            pending += [(node["type"], node.get("params")) for node in body.get("nodes", ())]
    return found - {"$literal"}
