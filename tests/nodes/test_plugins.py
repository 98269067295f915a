import sys

import pydantic
import pytest

import dagwire
from dagwire.authoring import definitions_in
from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import Limits
from dagwire_server.graph.json_schema import Schema
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from tests.nodes.graphs import fault_of, output_of

GREETER = """
import dataclasses, dagwire

@dataclasses.dataclass
class Params:
    name: str

@dagwire.node("greet")
def greet(ctx, params: Params):
    import greetings
    return f"{greetings.WORD}, {params.name}"
"""


def source(name, options=""):
    return (
        f"import dagwire\n@dagwire.node({name!r}, {options})\nasync def f(ctx): return {name!r}\n"
    )


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write some files in the current folder and load plugins, leaving no import behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(files, *plugins):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return build_registry(Policy(workspace=tmp_path), Limits(), plugins)

    yield load
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


async def test_a_server_runs_types_from_files_modules_and_entry_points(start_server, tmp_path):
    site, loose = tmp_path / "site", tmp_path / "loose"
    (site / "acme-1.dist-info").mkdir(parents=True)
    (site / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (site / "acme-1.dist-info/entry_points.txt").write_text(
        "[dagwire.nodes]\na = by_entry_module\nb = by_entry_function:f\n"
    )
    names = ["by_entry_module", "by_entry_function", "by_flag"]
    for name in names:
        (site / f"{name}.py").write_text(source(name))
    loose.mkdir()
    (loose / "greeter.py").write_text(GREETER)
    (loose / "greetings.py").write_text("WORD = 'Hello'")

    flags = "--plugin", str(loose / "greeter.py"), "--plugin", "by_flag"
    async with start_server(*flags, env={"PYTHONPATH": str(site)}).client() as client:
        assert [await output_of(client, name, None) for name in names] == names
        assert await output_of(client, "greet", {"name": "Ada"}) == "Hello, Ada"
        assert (await fault_of(client, "greet", {"name": 1})).reason == "INVALID_PARAMS"


def test_a_module_is_found_in_the_current_folder(load):
    assert "here" in load({"local_types.py": source("here")}, "local_types").handlers


def test_a_file_named_like_a_loaded_module_does_not_replace_it(load):
    files = {"a/json.py": source("a"), "b/json.py": source("b"), "my.types.py": source("c")}
    assert load(files, *files).handlers.keys() >= {"a", "b", "c"}
    assert hasattr(sys.modules["json"], "loads")


def test_a_type_that_one_plugin_imports_from_another_is_no_clash(load):
    files = {"first.py": source("a"), "second.py": "from first import f as g\n" + source("b")}
    assert load(files, "first.py", "second.py", "first").handlers.keys() >= {"a", "b"}


@pytest.mark.parametrize(
    ("plugin", "text", "cause"),
    [
        ("absent.py", "", "No such file"),
        ("absent", "", "No module named 'absent'"),
        ("bad.py", "def (", "(bad.py, line 1)"),
        ("bad.py", "import json\ndef f():\n  json.loads('')\nf()", "bad.py, line 3)"),
        ("bad.py", "import absent", "No module named 'absent'"),
        ("bad.py", "raise RuntimeError('one\\ntwo')", "RuntimeError: one"),
        ("bad.py", "raise SystemExit(3)", "SystemExit"),
        ("bad.py", "x = 1", "defines no node type"),
        ("bad.py", source("a", "params_schema={'type': 'text'}"), "invalid params schema"),
        ("bad.py", source("a", "output_schema={'$ref': '#/no'}"), "invalid output schema"),
        ("bad.py", source("a", "params_schema={'pattern': '(?=a)'}"), "invalid params schema"),
        ("bad.py", source("noop"), '"noop" is taken by a built-in type'),
        ("bad.py", source("good"), '"good" is taken by plugin "good.py"'),
    ],
)
def test_a_bad_plugin_stops_the_start_with_one_line(load, plugin, text, cause):
    with pytest.raises(StartupError) as error:
        load({"good.py": source("good"), "bad.py": text}, "good.py", plugin)
    (line,) = str(error.value).splitlines()
    assert f'plugin "{plugin}"' in line
    assert cause in line


class Strict(pydantic.BaseModel):
    size: int = 0


class Recursive(Strict):
    child: Recursive | None = None


class Open(Strict, extra="allow"):
    pass


@pytest.mark.parametrize("model", [Strict, Recursive, Open])
def test_a_pydantic_model_refuses_a_misspelt_param_unless_it_allows_extras(model):
    @dagwire.node("sized")
    def sized(ctx, params: model): ...

    schema = Schema(definitions_in(sized)[0].params_schema)
    assert schema.accepts({"size": 1})
    assert schema.accepts({"sise": 1}) == (model is Open)


@pytest.mark.parametrize(("given", "seconds"), [("5", 5), (None, 0), (-1, 0)])
def test_a_node_error_converts_its_message_and_its_delay(given, seconds):
    error = dagwire.NodeError(OSError("busy"), retry_after=given)
    assert (error.message, error.retry_after) == ("busy", seconds)


@pytest.mark.parametrize(
    ("name", "value"),
    [("retry_after", "soon"), ("retry_after", float("nan")), ("reason", 404), ("retryable", "no")],
)
def test_a_node_error_refuses_an_argument_of_the_wrong_kind(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        dagwire.NodeError("busy", **{name: value})


@pytest.mark.parametrize(
    ("changed", "differs"),
    [("versioned.py", True), ("near.py", True), ("far/deep.py", True), ("other.py", False)],
)
def test_a_types_code_version_follows_its_module_and_what_that_imports(load, changed, differs):
    files = {
        "versioned.py": source("v") + "def later():\n    import os, near as n\n",
        "near.py": "from far import deep\n",
        "far/deep.py": "",
        "other.py": "",
    }
    before = load(files, "versioned.py").catalogue["v"].code_version
    del sys.modules["versioned"]
    after = load({changed: files[changed] + "X = 1\n"}, "versioned.py").catalogue["v"].code_version
    assert (before != after) == differs
