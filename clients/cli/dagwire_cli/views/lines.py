"""Events as a log: one line each, and streamed text line by line under its node's name."""

from collections.abc import Iterable, Iterator

from dagwire import Event
from dagwire_cli.views.text import answer_text, counted, duration, spent, why

_LONGEST_HELD_CHARS = 64 * 1024
_NODES_NAMED = 5


class EventLines:
    def __init__(self, *, with_run_id: bool) -> None:
        self._with_run_id = with_run_id
        self._unfinished: dict[tuple[str, str], dict[str | None, tuple[str, str]]] = {}
        """By run and node, then by channel: the prefix and text of a line that has not ended."""

    def describe(self, events: Iterable[Event]) -> Iterator[str]:
        for event in events:
            if event.kind == "node_output":
                yield from self._streamed(event)
                continue
            if event.kind != "node_progress":
                yield from self._release((event.run_id, event.node_id))
            prefix = self._prefix(event)
            first, *rest = _sentence(event).splitlines()
            yield f"{prefix} {first}"
            yield from (f"{prefix}   {line}" for line in rest)

    def flush(self) -> Iterator[str]:
        """The lines that never ended."""
        for node in list(self._unfinished):
            yield from self._release(node)

    def _streamed(self, event: Event) -> Iterator[str]:
        channels = self._unfinished.setdefault((event.run_id, event.node_id), {})
        _, held = channels.pop(event.channel, ("", ""))
        *lines, rest = f"{held}{event.text}".split("\n")
        prefix = f"{self._prefix(event)} |"
        if len(rest) > _LONGEST_HELD_CHARS:
            lines.append(rest)
        elif rest:
            channels[event.channel] = prefix, rest
        for line in lines:
            yield from _redrawn(prefix, line)

    def _release(self, node: tuple[str, str]) -> Iterator[str]:
        for prefix, text in self._unfinished.pop(node, {}).values():
            yield from _redrawn(prefix, text)

    def _prefix(self, event: Event) -> str:
        clock = event.time.astimezone().time().isoformat("milliseconds")
        if not event.node_id:
            return f"{clock} {'' if self._with_run_id else 'run '}{event.run_id}"
        run = f"{event.run_id} " if self._with_run_id else ""
        return f"{clock} {run}[{event.node_id}]"


def _redrawn(prefix: str, line: str) -> Iterator[str]:
    """A progress bar redraws its line after a carriage return; a log shows each drawing."""
    return (f"{prefix} {drawing}" for drawing in line.strip("\r").split("\r"))


def _sentence(event: Event) -> str:
    verb = event.kind.removeprefix("node_").removeprefix("workflow_")
    detail = why(event.error) or event.message
    match event.kind:
        case "workflow_started":
            started = event.raw.workflow_started
            detail = ", ".join(filter(None, [started.name, counted(started.node_count, "node")]))
        case "node_started" if event.attempt > 1:
            detail = f"attempt {event.attempt}"
        case "node_progress" if event.fraction is not None:
            verb = f"progress {event.fraction:.0%}"
        case "node_retrying":
            verb = f"retrying in {duration(event.time, event.due or event.time)}"
        case "node_completed" if event.supplied:
            verb = "completed without running"
        case "node_completed" if failures := event.failures:
            detail = f"{counted(len(failures), 'item')} failed"
        case "human_approval_request":
            verb, detail = "asks", event.prompt
        case "human_approval_response":
            verb = answer_text(event)
        case "workflow_paused" if event.status == "waiting":
            verb = "waiting"
        case "graph_extended":
            verb, detail = _added_nodes(event)
        case "node_usage" if event.usage:
            detail = spent(event.usage)
        case "node_reset" if event.drops_children:
            verb = "reset, without its children"
        case "workflow_retried":
            detail = f"{counted(event.reset_count or 0, 'node')} reset"
    return f"{verb}: {detail}" if detail else verb


def _added_nodes(event: Event) -> tuple[str, str]:
    nodes = event.raw.graph_extended.nodes
    if event.closes and not nodes:
        return "closed", ""
    names = [node.id for node in nodes[:_NODES_NAMED]] + ["..."] * (len(nodes) > _NODES_NAMED)
    verb = f"added {counted(len(nodes), 'node')}{' and closed' if event.closes else ''}"
    return verb, ", ".join(names)
