"""Finds text that looks like a template, but that nothing would fill in.

Such text is common in data, so it counts only where it names something that the graph has.
"""

import re
from collections.abc import Callable, Collection, Container, Iterator

import msgspec

from dagwire_server.base.values import Json, Location, quote
from dagwire_server.expr.errors import ExpressionSyntaxError
from dagwire_server.expr.scope import NODE_FIELDS
from dagwire_server.expr.tokens import STRING, template_end

_STEP = r"""\.[\w-]++|\[(?:'[^'\n]{0,200}'|"[^"\n]{0,200}"|-?[0-9]{1,9}|\*)\]"""
_PATH = rf"[^\W\d][\w-]*+(?:{_STEP}){{0,32}}+"
_INSIDE = r"[^{}\n]{1,300}+"
_BRACED = re.compile(
    rf"\$?\{{\{{(?P<braces>{_INSIDE})\}}\}}"
    rf"|(?:\$\{{|\{{%)(?P<code>{_INSIDE})\}}"
    r"|<%(?P<tag>[^%\n]{1,300}+)%>"
    rf"|[#%]?\{{ ?(?P<field>{_PATH}) ?\}}"
)
_DIALECTS = re.compile(
    rf"{_BRACED.pattern}|\$\((?P<call>{_PATH})\)|"
    # `$item` and `$index` are everyday variables of jq and of shells.
    rf"(?<![\w$])\$(?:\.|(?!item|index))(?P<variable>{_PATH})"
)
_PATHS = re.compile(rf"(?<![\w-])(?<![\w\]]\.){_PATH}")
_STEPS = re.compile(rf"^[\w-]+|{_STEP}")
_BARE_PATH = re.compile(rf"(?=(?:input|nodes)[.\[]){_PATH}")
_OPENING = re.compile(r"\$?\$\{\{")
_STRINGS = re.compile(STRING)
_SIGNS = re.compile(rb'\$|\{[^"}]|<%|"(?:input|nodes)[.\[]')

# What other engines call these.
_INPUT_ROOT = re.compile(r"^(?:workflow\.)?(?:inputs?(?:\.parameters(?=\.))?|params|parameters)\b")
_NODE_ROOTS = ("nodes", "steps", "tasks", "jobs", "needs")
_OUTPUT_FIELDS = ("output", "outputs", "result")
_CHILD_ROOTS = ("item", "index", "iteration", "previous")
# `input.csv` is a file's name, even where the input has such a key.
_FILE_TYPES = frozenset("csv html json log md pdf sql text txt xml yaml zip".split())  # noqa: SIM905

_AS_WRITTEN = 'to send it as written, wrap the value: {"$literal": ...}'


def may_hold_lookalikes(json_text: bytes) -> bool:
    return _SIGNS.search(json_text) is not None


class Lookalikes(msgspec.Struct, frozen=True):
    """Knows the names of one graph. Each method takes the roots that the place has."""

    nodes: Container[str]
    earlier_nodes: Container[str]
    input_keys: Collection[str] | None
    """None if the input comes later, and nothing declares it."""
    secrets: Container[str]

    def in_template(
        self,
        value: Json,
        roots: frozenset[str],
        is_code: Callable[[Location], bool] | None = None,
    ) -> Iterator[ExpressionSyntaxError]:
        pending: list[tuple[Location, Json]] = [((), value)]
        while pending:
            location, value = pending.pop()
            if isinstance(value, list):
                pending += [((*location, at), each) for at, each in enumerate(value)][::-1]
            elif isinstance(value, dict) and "$literal" not in value:
                for key, each in reversed(value.items()):
                    pending.append(((*location, key), each))
                    if "${{" not in key and (found := self._find(key, roots, _BRACED)):
                        hint = f"only values are filled in; {_AS_WRITTEN}"
                        yield _error(found[0], "in a key is not filled in", hint, (*location, key))
            elif isinstance(value, str) and not (is_code and is_code(location)):
                yield from self._in_text(value, roots, location)

    def in_expression(
        self, source: str, roots: frozenset[str], location: Location = ()
    ) -> Iterator[ExpressionSyntaxError]:
        for string in _STRINGS.findall(source) if "{" in source else ():
            if found := self._find(string, roots, _BRACED):
                hint = (
                    f"write `{found[1]}` outside the quotes; to join text, write it around "
                    "`${{ }}`; for the text itself, write each `{` as `\\u007b`"
                )
                yield _error(found[0], "inside a string is not filled in", hint, location)

    def in_fixed_text(
        self, text: str, roots: frozenset[str], hint: str
    ) -> Iterator[ExpressionSyntaxError]:
        """For a field that takes no templates."""
        if found := self._find(text, roots, _DIALECTS):
            yield _error(found[0], "is not filled in here", hint, ())

    def _in_text(
        self, text: str, roots: frozenset[str], location: Location
    ) -> Iterator[ExpressionSyntaxError]:
        literals, start = [], 0
        while (mark := _OPENING.search(text, start)) and (end := template_end(text, mark.end())):
            literals.append(text[start : mark.start()])
            if mark[0] == "${{":
                yield from self.in_expression(text[mark.end() : end], roots, location)
            start = end + 2
        literals.append(text[start : mark.start() if mark else None])
        if found := self._bare(text, roots) or self._find("\n".join(literals), roots, _DIALECTS):
            hint = f"write `${{{{ {found[1]} }}}}`; {_AS_WRITTEN}"
            yield _error(found[0], "would be sent as written", hint, location)

    def _bare(self, text: str, roots: frozenset[str]) -> tuple[str, str] | None:
        """A value that is one path and nothing else."""
        if not _BARE_PATH.fullmatch(text):
            return None
        root, name, *rest = _names(text)
        if root == "input":
            is_meant = name in (self.input_keys or ()) and name not in _FILE_TYPES
        else:
            is_meant = bool(rest) and rest[0] in NODE_FIELDS
        return (text, text) if is_meant and self._respell(text, roots) else None

    def _find(
        self, text: str, roots: frozenset[str], dialects: re.Pattern[str]
    ) -> tuple[str, str] | None:
        """The first look-alike, and the path that it stands for."""
        for match in dialects.finditer(text):
            inside = match[match.lastgroup or 0]
            for path in _PATHS.findall(inside):
                if meant := self._respell(path, roots):
                    return match[0], meant
            # Mustache and Jinja name their variables with no root.
            name = inside.partition("|")[0].strip(" .")
            if match.lastgroup == "braces" and self.input_keys:
                if name == "input":
                    return match[0], name
                if name.partition(".")[0] in self.input_keys:
                    return match[0], f"input.{name}"
        return None

    def _respell(self, path: str, roots: frozenset[str]) -> str | None:
        """The path as it is written here, if it leads to something in the graph."""
        if self.input_keys:
            path = _INPUT_ROOT.sub("input", path)
        steps = _STEPS.findall(path)
        root, name, field, *_ = [*_names(path), "", ""]
        if root == "input" and name and (self.input_keys is None or name in self.input_keys):
            return path
        if root in _NODE_ROOTS and self._has_node(name):
            if field in _OUTPUT_FIELDS or field not in NODE_FIELDS:
                steps[2 : 2 + (field in _OUTPUT_FIELDS)] = [".output"]
            return "".join(["nodes", *steps[1:]])
        if self._has_node(root) and name in _OUTPUT_FIELDS:
            return "".join([f"nodes.{root}.output", *steps[2:]])
        is_known = (
            root in _CHILD_ROOTS
            or (root, name) in (("run", "id"), ("node", "key"))
            or (root == "secrets" and name in self.secrets)
        )
        return path if is_known and root in roots else None

    def _has_node(self, node_id: str) -> bool:
        return node_id in self.nodes or node_id in self.earlier_nodes


def _names(path: str) -> list[str]:
    return [step.strip(".[]'\"") for step in _STEPS.findall(path)]


def _error(written: str, what: str, hint: str, location: Location) -> ExpressionSyntaxError:
    return ExpressionSyntaxError(f"{quote(written)} {what}", hint, location=location)
