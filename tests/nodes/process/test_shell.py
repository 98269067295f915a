import os
import shutil

import pytest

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
