import asyncio
import json
import re
import subprocess
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.harness import DAGWIRE, clean_environment
from tests.scripted_model import Reply, ScriptedModel

ROOT = Path(__file__).parent.parent


@pytest.fixture
def dagwire(tmp_path):
    def call(*arguments, **options):
        env = clean_environment(tmp_path)
        command = [*DAGWIRE, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, **options)

    return call


@pytest.fixture
def run_example(dagwire):
    def run(name, **given):
        example = ROOT / "examples" / name
        return json.loads(dagwire("run", example, "--json", "--input", json.dumps(given)).stdout)

    return run


def test_the_report_sizes_up_a_folder_that_has_no_history(run_example, tmp_path):
    (tmp_path / "short.py").write_text("pass\n")
    (tmp_path / "long.py").write_text("pass\n" * 9)
    assert run_example("report.yaml", long_file=5)["output"] == {
        "code": {"files": 2, "lines": 10, "longest": {"path": "long.py", "lines": 9}},
        "history": None,
        "advice": "Consider splitting long.py.",
    }


def test_the_archive_is_verified_and_its_trial_is_removed(run_example, tmp_path):
    (tmp_path / "my notes").mkdir()
    (tmp_path / "my notes" / "a.txt").write_text("keep me")
    output = run_example("archive.yaml", folder="my notes")["output"]
    assert output["bytes"] == (tmp_path / output["archive"]).stat().st_size
    assert not [*tmp_path.glob("restore-*")]

    failed = run_example("archive.yaml", folder="absent")
    assert (failed["status"], failed["nodes"]["tidy"]["status"]) == ("failed", "completed")


async def test_the_health_check_tells_a_service_that_is_up_from_a_closed_port(
    run_example, tmp_path
):
    async def healthy(_):
        return web.Response()

    async with RawTestServer(healthy) as service:
        target = {"host": "127.0.0.1", "port": service.port}
        up = await asyncio.to_thread(run_example, "health.yaml", **target)
    down = run_example("health.yaml", **target)
    assert up["output"] == {"up": True, "problem": None}
    assert down["output"]["problem"] == down["nodes"]["port"]["error"]["message"]
    logged = [json.loads(line) for line in (tmp_path / "health.log").read_text().splitlines()]
    assert logged == [up["output"], down["output"]]


def test_the_fix_loop_goes_on_until_the_tests_pass(dagwire, tmp_path):
    (tmp_path / "answer.py").write_text("VALUE = 1")
    given = {"file": "answer.py", "test_args": ["-c", "import answer; assert answer.VALUE == 3"]}
    with ScriptedModel() as model:
        wrong, right = (Reply(calls=[("write", {"content": f"VALUE = {n}"})]) for n in (2, 3))
        model.script(Reply(calls=[("read", {})]), wrong, "Try that.", right, "Or that.")
        flags = "--services", model.services_file(tmp_path), "--input", json.dumps(given)
        run = json.loads(dagwire("run", ROOT / "examples" / "fix.yaml", "--json", *flags).stdout)
    assert run["output"] == {"green": True}
    assert "Try that." in json.dumps(model.requests[3].body)
    assert "AssertionError" in model.requests[0].last
    assert run["nodes"]["round/2/mend"]["status"] == "skipped"


async def test_the_research_and_the_refund_wait_for_a_person(start_server, tmp_path):
    def answer(request):
        if "List the questions" in request.last:
            return {"questions": ["Why?", "How?"]}
        if "Is this report clear" in request.last:
            return {"content": "second" in request.last, "critique": "too short"}
        if "Write a report" in request.last:
            return "second draft" if "too short" in request.last else "first draft"
        return "a finding"

    with ScriptedModel() as model:
        model.answer(answer)
        server = start_server("--services", model.services_file(tmp_path))
        async with server.client() as client:
            run = await client.run(ROOT / "examples" / "research.yaml", input={"topic": "owls"})
            assert (run.status, len(model.requests)) == ("waiting", 7)
            await client.approve(run.id, "approve")
            assert (await client.wait(run.id)).status == "completed"
            await check_refund(client, model)
    assert (server.workspace / "report.md").read_text() == "second draft"


async def check_refund(client, model):
    refunds = [("refund", {"order": 17, "euros": euros}) for euros in (8, 80)]
    model.script(
        Reply(calls=[("adviser", {"prompt": "Lost?"})]), "All.", Reply(calls=refunds), "OK"
    )
    run = await client.run(ROOT / "examples" / "refund.yaml", input={"complaint": "It is lost."})
    (question,) = [each async for each in client.approvals(run.id)]
    await client.approve(run.id, question.node_id)
    assert (question.context["arguments"]["euros"], (await client.wait(run.id)).output) == (
        80,
        "OK",
    )


def test_the_published_schema_is_current(dagwire):
    published = json.loads((ROOT / "docs" / "graph.schema.json").read_bytes())
    assert published == json.loads(dagwire("schema").stdout), (
        "run: dagwire schema > docs/graph.schema.json"
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
async def test_the_docs_links_lead_somewhere_and_their_graphs_are_valid(client, page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for document in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        if re.search(r"^nodes:", document, re.MULTILINE):
            assert (await client.validate(document)).faults == []
