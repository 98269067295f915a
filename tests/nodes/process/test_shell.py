import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from dagwire_server.base.limits import Limits
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from tests.nodes.graphs import fault_of, output_of, run_graph, run_node, single

MARKDOWN = '# "It\'s" `id` $(touch x) ${HOME} ${{ input.text }} \\n\r\n* é 🙂 ; | &\n'


async def test_a_command_gives_its_streams_and_exit_code(client):
    params = {"command": "sh", "args": ["-c", "echo 1; echo no >&2; exit 3"], "ok_exit_codes": [3]}
    output = await output_of(client, "shell", params)
    assert output == {"stdout": "1\n", "stderr": "no\n", "exit_code": 3}


async def test_another_exit_code_fails_with_the_output_and_the_tail_of_stderr(client):
    node = await run_node(client, "shell", {"script": "echo half; seq 101 150 >&2; exit 2"})
    assert (node.status, node.output["stdout"]) == ("failed", "half\n")
    assert node.error.message.startswith("exit code 2: 141\n")
    assert node.error.message.endswith("150")


async def test_a_models_markdown_arrives_byte_for_byte(client):
    text = "${{ input.text }}"
    script = 'printf %s "$1" "$TEXT"; cat'
    graph = single(
        "script", {"script": script, "args": [text], "env": {"TEXT": text}, "stdin": text}
    )
    nodes = await run_graph(client, graph, input={"text": MARKDOWN})
    assert nodes["n"].output["stdout"] == MARKDOWN * 3


@pytest.mark.parametrize("param", ["command", "script"])
async def test_a_template_in_code_is_refused(client, param):
    fault = await fault_of(client, "shell", {param: "echo ${{ run.id }}"})
    assert "env, args or stdin" in fault.message


async def test_values_that_are_not_text_are_written_as_json(client):
    params = {"args": [1.5, True], "env": {"N": 7}, "stdin": {"a": [None]}}
    output = await output_of(client, "script", {"script": 'echo "$@" $N; cat', **params})
    assert output["stdout"] == '1.5 true 7\n{"a":[null]}'


@pytest.mark.parametrize("command", ["cat", "true"])
async def test_a_large_stdin_never_blocks_whether_or_not_it_is_read(client, command):
    text = "é🙂" * 200_000
    output = await output_of(client, "shell", {"command": command, "stdin": text})
    assert output["stdout"] == (text if command == "cat" else "")


async def test_output_is_streamed_while_the_command_runs(client, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    # The two bytes of é are written on either side of the gate.
    script = r'printf "a\303"; cat "$1"; printf "\251\377"; printf oops >&2'
    run = await client.submit(single("script", {"script": script, "args": [str(gate)]}))
    streamed = {"stdout": "", "stderr": ""}
    async for event in client.watch(run.id):
        if event.kind == "node_output":
            streamed[event.channel] += event.text
            if event.text == "a":
                gate.write_text("")
    assert streamed == {"stdout": "aé\ufffd", "stderr": "oops"}


@pytest.mark.parametrize(
    ("runner", "script"),
    [
        ("auto", 'echo "[\\"$1\\"]"'),
        ("bash", '[[ $1 ]] && echo "[\\"$1\\"]"'),
        ("python", "import json, sys; print(json.dumps(sys.argv[1:]))"),
        ("auto", "#!/usr/bin/env python3\nimport json, sys; print(json.dumps(sys.argv[1:]))"),
        pytest.param(
            "node",
            "console.log(JSON.stringify(process.argv.slice(1)))",
            marks=pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js"),
        ),
    ],
)
async def test_a_script_gets_its_args_and_gives_json(client, runner, script):
    output = await output_of(client, "script", {"script": script, "runner": runner, "args": ["-h"]})
    assert output["json"] == ["-h"]


@pytest.mark.parametrize("runner", ["auto", "python"])
async def test_a_script_runs_under_the_interpreter_that_it_names(client, runner, tmp_path):
    (python := tmp_path / "python").symlink_to(sys.executable)
    script = f"#!{python} -O\r\nimport sys; print(sys.executable, __debug__)"
    output = await output_of(client, "script", {"script": script, "runner": runner})
    assert output["stdout"] == f"{python} False\n"


@pytest.mark.parametrize("runner", ["auto", "bash", "sh"])
@pytest.mark.parametrize("line", ["/bin/bash -e", "/usr/bin/env -S bash -e -u", " /bin/sh -e -"])
async def test_a_script_keeps_the_options_of_its_first_line(client, runner, line):
    params = {"script": f"#!{line}\necho a; false; echo b", "runner": runner}
    output = (await run_node(client, "script", params)).output
    assert (output["stdout"], output["exit_code"]) == ("a\n", 1)


async def test_any_other_interpreter_gets_the_script_as_a_file_that_is_then_removed(client):
    script = "#!/usr/bin/env -S A=1 sh\necho $0 $A $1; cat"
    output = await output_of(client, "script", {"script": script, "args": ["b"], "stdin": "c"})
    path, *rest = output["stdout"].split()
    assert rest == ["1", "b", "c"]
    assert not os.path.exists(path)


async def test_a_command_that_times_out_keeps_its_output(client):
    script = "echo so far; echo stuck >&2; sleep 60"
    node = await run_node(client, "script", {"script": script}, timeout="500ms")
    assert node.error.reason == "TIMEOUT"
    assert node.output == {"stdout": "so far\n", "stderr": "stuck\n", "exit_code": -15}


async def test_json_that_is_too_large_only_because_it_counts_twice_is_explained(client):
    params = {"runner": "python", "script": "print('\"' + 'x' * 17_000_000 + '\"')"}
    error = (await run_node(client, "script", params)).error
    assert error.reason == "LIMIT_EXCEEDED"
    assert "stdout both as text and parsed as json" in error.message


async def test_a_yaml_number_in_args_keeps_its_spelling(client):
    graph = "nodes: [{id: n, type: shell, params: {command: echo, args: [3.10, 0755]}}]"
    assert (await run_graph(client, graph))["n"].output["stdout"] == "3.10 0755\n"


async def test_dir_starts_from_the_workspace(client, server):
    folder = server.workspace.resolve() / "shell-dir"
    folder.mkdir()
    output = await output_of(client, "shell", {"command": "pwd", "dir": "shell-dir"})
    assert output["stdout"] == f"{folder}\n"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"command": "no-such-command"}, 'command not found: "no-such-command"'),
        ({"command": "ls -l"}, "put the arguments in args"),
        ({"command": "true", "dir": "absent"}, "cannot enter dir"),
        ({"command": "true", "args": ["a\0"]}, "NUL character in args"),
        ({"command": "true", "env": {"A": "\0"}}, "NUL character in env"),
        ({"command": "true", "args": ["x" * 3_000_000]}, "too long"),
    ],
)
async def test_a_command_that_cannot_start_is_explained_and_not_retried(client, params, message):
    node = await run_node(client, "shell", params, retry=2)
    assert message in node.error.message
    assert node.attempts == 1


async def test_endless_output_fails_at_the_limit(client):
    node = await run_node(client, "shell", {"command": "yes", "args": ["y" * 999]}, retry=1)
    assert (node.error.reason, node.attempts) == ("LIMIT_EXCEEDED", 1)
    assert "over the limit of 33,554,432" in node.error.message


async def test_a_child_inherits_the_environment_but_nothing_of_dagwires(start_server):
    server = start_server("--allow-shell", env={"DAGWIRE_SECRET_KEY": "hunter2", "KEPT": "yes"})
    async with server.client() as client:
        lines = (await output_of(client, "shell", {"command": "env"}))["stdout"].splitlines()
    assert "KEPT=yes" in lines
    assert not [line for line in lines if line.startswith("DAGWIRE_")]


async def test_500_commands_start_cleanly_while_a_stream_is_open(client):
    nodes = [
        {"id": str(n), "type": "shell", "params": {"command": "echo", "args": [n]}}
        for n in range(500)
    ]
    run = await client.submit({"nodes": nodes})
    kinds = [event.kind async for event in client.watch(run.id)]
    assert kinds.count("node_completed") == 500
    for name, node in (await client.get(run.id)).nodes.items():
        assert node.output == {"stdout": f"{name}\n", "stderr": "", "exit_code": 0}


async def test_processes_are_off_until_allowed(start_server):
    async with start_server().client() as client:
        for kind in "shell", "script":
            fault = await fault_of(client, kind, {"script": "true"})
            assert fault.reason == "NOT_ALLOWED"
            assert "--allow-shell" in fault.message


async def test_nothing_gets_round_a_list_of_commands(start_server):
    server = start_server("--allow-shell=echo,ls")
    impostor = server.workspace / "echo"
    impostor.write_text("#!/bin/sh\necho impostor\n")
    impostor.chmod(0o755)
    async with server.client() as client:
        output = await output_of(client, "shell", {"command": "echo", "args": ["hi"], "dir": "."})
        assert output["stdout"] == "hi\n"
        for kind, params in [
            ("shell", {"command": "cat"}),
            ("shell", {"command": "./echo"}),
            ("shell", {"command": str(impostor)}),
            ("shell", {"command": "echo", "env": {"PATH": "."}}),
            ("shell", {"command": "echo", "env": "${{ run.id }}"}),
            ("shell", {"script": "echo"}),
            ("script", {"script": "echo"}),
        ]:
            fault = await fault_of(client, kind, params)
            assert fault.reason == "NOT_ALLOWED"
            assert "--allow-shell=echo,ls" in fault.message
        assert (
            "--workspace"
            in (await fault_of(client, "shell", {"command": "ls", "dir": ".."})).message
        )


async def test_a_link_made_after_the_submit_leads_no_listed_command_out(start_server, tmp_path):
    link = {"command": "ln", "args": ["-s", str(tmp_path), "door"]}
    enter = {"command": "ls", "dir": "door"}
    nodes = [
        {"id": "link", "type": "shell", "params": link},
        {"id": "enter", "type": "shell", "params": enter, "depends_on": "link"},
    ]
    async with start_server("--allow-shell=ln,ls").client() as client:
        assert (await run_graph(client, {"nodes": nodes}))["enter"].error.reason == "NOT_ALLOWED"


@pytest.mark.parametrize(
    ("allowed", "params"),
    [
        ((), {"command": "true"}),
        (("ls",), {"command": "true"}),
        (("ls",), {"script": "true"}),
        (("ls",), {"command": "ls", "env": {"A": "b"}}),
    ],
)
async def test_the_handler_enforces_the_policy_by_itself(tmp_path, allowed, params):
    registry = build_registry(Policy(workspace=tmp_path, allowed_commands=allowed), Limits(), [])
    with pytest.raises(NotAllowedError, match="--allow-shell"):
        await registry.handlers["shell"].call(SimpleNamespace(params=params))


async def test_arguments_are_utf8_whatever_the_servers_locale(start_server):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    params = {"script": 'printf %s "é$1$V"', "args": ["ü"], "env": {"V": "😀"}}
    async with start_server("--allow-shell", env=ascii_locale).client() as client:
        assert (await output_of(client, "script", params))["stdout"] == "éü😀"


@pytest.mark.parametrize(
    ("runner", "script", "stops"),
    [
        ("auto", "cd absent", True),
        ("bash", "cd absent", True),
        ("bash", "false | cat", True),
        ("sh", "#!/usr/bin/perl\nfalse", True),
        ("bash", "x=$(false; echo late)", True),
        ("bash", "#!/bin/bash -e\nx=$(false; echo late)", False),
        ("bash", "false && true", False),
        ("bash", "true && false", True),
        ("bash", "if false; then :; fi; ! true", False),
        ("bash", 'export x=$(false); : "$(false)"', False),
        ("sh", "false | cat", False),
        ("sh", "false || true", False),
        ("auto", "#!/bin/sh\nfalse", False),
        ("bash", "#!/bin/sh\nfalse | cat; false", False),
    ],
)
async def test_a_failing_line_stops_a_script_unless_its_first_line_decides(
    client, runner, script, stops
):
    node = await run_node(client, "script", {"script": f"{script}\necho on", "runner": runner})
    expected = ("failed", "") if stops else ("completed", "on\n")
    assert (node.status, node.output["stdout"]) == expected


async def test_stdout_that_is_not_utf8_is_altered_only_on_request(client):
    params = {"command": "printf", "args": [r"a\377"]}
    node = await run_node(client, "shell", params, retry=1)
    assert (node.error.reason, node.attempts) == ("INVALID_OUTPUT", 1)
    assert "at byte 1" in node.error.message
    for encoding, stdout in ("base64", "Yf8="), ("lossy", "a\ufffd"):
        output = await output_of(client, "shell", params | {"encoding": encoding})
        assert output["stdout"] == stdout
