"""What a plan's text shows of the tools and sub-graphs that its nodes will run."""

from collections.abc import Iterator, Mapping

from dagwire_server.base.values import Json
from dagwire_server.graph.spec import RunSpec


def tools_of(params: Json) -> list[Json]:
    """Of an agent's params, as they were written or as their skeleton."""
    tools = map(_unwrapped, _unwrapped(_unwrapped(params).get("tools", ())))
    return [{"type": tool} if isinstance(tool, str) else tool for tool in tools]


def all_tools(params: Json) -> Iterator[Json]:
    """With the tools of each agent that is itself a tool."""
    for tool in tools_of(params):
        if isinstance(tool, dict):
            yield tool
            if type_of(tool) == "agent":
                yield from all_tools(tool.get("params", {}))


def _unwrapped(value: Json) -> Json:
    return value.get("$literal", value) if isinstance(value, dict) else value


def type_of(tool: Json) -> str:
    """Of the node that makes a call."""
    return str(_unwrapped(tool.get("type")) or ("mcp" if "mcp" in tool else "graph"))


def approval_of(tool: Json) -> bool | str:
    """Whether each call needs an approval, or the condition under which one does."""
    approval = tool.get("approval", "approvers" in tool)
    condition: bool | str = approval.get("if", True) if isinstance(approval, dict) else approval
    return condition


def needs_approval(tool: Json) -> bool:
    """For some of its calls, at least."""
    return approval_of(tool) is not False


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
            pending += [
                ("human" if needs_approval(tool) else type_of(tool), tool)
                for tool in all_tools(params)
            ]
        elif node_type == "graph" and (name := _template_name(params)) not in seen:
            seen |= {name} - {""}
            body = templates.get(name, {}) if name else params.get("graph")
            if isinstance(body, dict):
                pending += [(node["type"], node.get("params")) for node in body.get("nodes", ())]
            elif askers.intersection(map(str, params.get("allow_types", ()))):
                return True
    return False


def _template_name(params: Json) -> str:
    return str(_unwrapped(params.get("template", "")))


def types_named(spec: RunSpec) -> set[str]:
    """The types of a run's nodes, and of the children that its text already shows."""
    found: set[str] = set()
    pending = [(node.type, node.params) for node in spec.graph.nodes]
    pending += [("graph", {"graph": body}) for body in spec.templates.values()]
    while pending:
        node_type, params = pending.pop()
        found.add(node_type)
        if node_type == "agent" and isinstance(params, dict):
            found.update(map(type_of, all_tools(params)))
        elif node_type == "graph" and isinstance(body := (params or {}).get("graph"), dict):
            pending += [(node["type"], node.get("params")) for node in body.get("nodes", ())]
    return found - {"$literal"}
