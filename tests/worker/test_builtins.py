import json

import pytest


def test_the_workers_own_policy_judges_every_assignment(launch, tmp_path):
    server = launch.scripted(
        "--serve", "shell,script,file", "--allow-shell=echo", "--workspace", tmp_path
    )
    token_file = tmp_path / "data" / "dagwire" / "token"
    token_file.parent.mkdir(parents=True)
    token_file.write_text("secret")

    echoed = server.run("shell", {"command": "echo", "args": ["hi"]})
    server.run("file", {"action": "write", "path": "note", "content": "text"})

    assert json.loads(echoed.output_json)["stdout"].strip() == "hi"
    assert (tmp_path / "note").read_text() == "text"
    for type, params in [
        ("shell", {"command": "touch", "args": ["touched"]}),
        ("script", {"script": "touch touched"}),
        ("file", {"action": "write", "path": "../outside", "content": ""}),
        ("file", {"action": "read", "path": "data/dagwire/token"}),
    ]:
        failure = server.run(type, params).failure
        assert (failure.reason, failure.permanent) == ("NOT_ALLOWED", True)
    assert not (tmp_path / "touched").exists()


def test_commands_do_not_get_the_token_and_end_with_their_attempt(launch, tmp_path):
    server = launch.scripted("--serve", "script", "--allow-shell", "--workspace", tmp_path)

    shown = server.run("script", {"script": "env; cat /proc/$PPID/environ; true"}).output_json
    attempt = server.start("script", {"script": "echo started; sleep 600"})
    server.send(cancels=[attempt])

    assert b"PATH=" in shown
    assert b"worker-token" not in shown
    assert server.result(attempt).failure.reason == "CANCELLED"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--serve", "http"], '--serve takes any of shell,script,file, not "http"'),
        (["--plugin", "missing.py"], 'plugin "missing.py" cannot be loaded: FileNotFoundError'),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(launch, server, flags, complaint):
    worker = launch.worker(server.address, *flags)

    (line,) = worker.communicate()[1].splitlines()

    assert line.startswith(f"dagwire: {complaint}")
    assert worker.returncode == 1
