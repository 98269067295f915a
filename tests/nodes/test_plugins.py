import sys

import pytest

from dagwire_server.config import Policy
from dagwire_server.errors import StartupError
from dagwire_server.limits import Limits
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
        ("bad.py", "def (", "SyntaxError"),
        ("bad.py", "import absent", "No module named 'absent'"),
        ("bad.py", "raise RuntimeError('one\\ntwo')", "RuntimeError: one"),
        ("bad.py", "raise SystemExit(3)", "SystemExit"),
        ("bad.py", "x = 1", "defines no node type"),
        ("bad.py", source("a", "params_schema={'type': 'text'}"), "invalid params schema"),
        ("bad.py", source("a", "output_schema={'$ref': '#/no'}"), "invalid output schema"),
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
