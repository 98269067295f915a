import asyncio
import json
import re

import pytest
import pytest_asyncio
from mcp import MCPError

from tests.mcp.host import embedded_session, node

pytestmark = pytest.mark.asyncio(loop_scope="module")

ASK = node("ask", "human", {"prompt": "Ship it?\nIt is Friday."})
SHIP = node("ship", "value", "shipped", depends_on="ask")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def assistant(tmp_path_factory):
    async with embedded_session(tmp_path_factory.mktemp("host")) as connected:
        yield connected


async def test_only_tools_that_change_nothing_are_read_only_and_none_answers(assistant):
    tools = (await assistant.client.list_tools()).tools
    changing = {tool.name for tool in tools if not tool.annotations.read_only_hint}
    assert changing == {"run_graph", "run_template", "extend_run", "cancel_run"}
    assert all(tool.annotations.destructive_hint for tool in tools if tool.name in changing)


async def test_what_a_model_is_taught_is_short_enough_for_hosts_that_cut_it(assistant):
    tools = (await assistant.client.list_tools()).tools
    assert all(0 < len(tool.description) <= 2048 for tool in tools)
    assert 0 < len(assistant.client.instructions) <= 2048


async def test_the_examples_that_a_model_is_shown_run(assistant):
    (tool,) = [t for t in (await assistant.client.list_tools()).tools if t.name == "run_graph"]
    taught = f"{tool.description}\n{tool.input_schema['properties']['graph']['description']}"
    examples = re.findall(r"^Example:\n(.*)", taught, re.MULTILINE)
    outputs = [(await assistant("run_graph", graph=each))["output"] for each in examples]
    assert outputs == [{"saved": 2}, {"note": "Largest: b"}]


async def test_types_are_listed_briefly_and_described_on_request(assistant):
    listed = await assistant("list_node_types")
    assert "--allow-shell" in listed["shell"]
    assert "Disabled" not in listed["http"]
    described = await assistant("describe_node_type", name="http")
    assert "url" in described["params_schema"]["properties"]
    assert "http" in (await assistant.refused("describe_node_type", name="htp"))["message"]


async def test_a_graph_may_be_yaml_and_its_values_come_back_exactly(assistant):
    given = {"n": 10**30, "text": "é\0\u2028😀"}
    graph = "nodes: [{id: a, type: value, params: '${{ input }}'}]"
    assert await assistant("validate_graph", graph=graph) == {"valid": True, "layers": [["a"]]}
    run = await assistant("run_graph", graph=graph, input=given)
    assert (run["status"], run["output"]) == ("completed", {"a": given})
    assert (await assistant("list_runs"))["runs"][0]["run_id"] == run["run_id"]


async def test_a_bad_graph_gets_every_fault_with_its_hint(assistant):
    graph = {"nodes": [node(f"n{i}", "sleep", {"duration": 1}) for i in range(80)]}
    refusal = await assistant.refused("run_graph", graph=graph)
    assert refusal == await assistant("validate_graph", graph=graph)
    assert len(refusal["faults"]) == 80
    assert all("duration_ms" in fault["hint"] for fault in refusal["faults"])


async def test_a_flood_of_faults_is_cut_with_a_count(assistant):
    graph = {"nodes": [node(f"n{i}", "nop") for i in range(130)]}
    refusal = await assistant.refused("run_graph", graph=graph)
    assert len(refusal["faults"]) == 100
    assert refusal["next"].startswith("30 more faults")


async def test_wrong_arguments_are_named(assistant):
    misspelt = await assistant.refused("run_graph", graph={}, inputs={})
    assert re.search(r"`inputs`.*graph, input, wait_seconds", misspelt["message"])
    for tool in ("wait_for_run", "get_run", "read_output", "cancel_run"):
        assert "absent" in (await assistant.refused(tool, run_id="absent"))["message"]


async def test_the_embedded_engine_has_a_servers_policy_and_its_own_workspace(assistant):
    nodes = [node("a", "shell", {"command": "true"}), node("b", "http", {"url": "http://[::1]/"})]
    faults = (await assistant("validate_graph", graph={"nodes": nodes}))["faults"]
    assert [fault["reason"] for fault in faults] == ["NOT_ALLOWED", "NOT_ALLOWED"]
    shell = await assistant("describe_node_type", name="shell")
    for advice in (*faults, shell, await assistant("list_node_types")):
        assert "start `dagwire mcp` with --allow-" in str(advice)

    await assistant.run(node("a", "file", {"action": "write", "path": "mine", "content": "x"}))
    assert [*assistant.folder.rglob("mine")] == [
        assistant.folder / "data/dagwire/mcp-workspace/mine"
    ]


async def test_a_wait_that_runs_out_leaves_the_run_going(assistant):
    run = await assistant.run(node("slow", "gate", {"name": "later"}), wait_seconds=0)
    assert (run["status"], run["next"]) == ("running", "Call wait_for_run.")
    await assistant.run(node("a", "open", {"name": "later"}))
    assert (await assistant("wait_for_run", run_id=run["run_id"]))["status"] == "completed"


async def test_progress_rises_while_a_run_is_waited_for(assistant):
    notices, heard = asyncio.Queue(), []

    async def on_progress(*notice):
        notices.put_nowait(notice)

    async def hear(message):
        while not heard or heard[-1][2] != message:
            heard.append(await notices.get())

    first = node("first", "gate", {"name": "first"})
    second = node("second", "gate", {"name": "second"}, depends_on="first")
    call = asyncio.create_task(assistant.run(first, second, on_progress=on_progress))
    for name in ("first", "second"):
        await hear(f"{name}: started")
        await assistant.run(node("a", "open", {"name": name}))
    assert (await call)["status"] == "completed"
    steps = [progress for progress, _, _ in heard]
    assert steps == sorted(set(steps))
    assert (heard[0][:2], int(steps[-1])) == ((0, 2), 1)


async def test_a_large_output_is_cut_visibly_and_can_be_read_in_full(assistant):
    body = "".join(f"line {i}\n" for i in range(5000))
    run = await assistant.run(node("a", "value", {"body": body, "code": 200}))
    shown = run["output"]["a"]
    assert len(json.dumps(run)) < 9000
    assert "read_output" in run["output_cut"]
    assert shown["code"] == 200
    assert re.fullmatch(r"line 0\n.*\[cut: [\d,]+ characters\].*line 4999\n", shown["body"], re.S)

    place, read, offset = {"run_id": run["run_id"], "node_id": "a"}, "", 0
    while offset is not None:
        page = await assistant.text("read_output", **place, path=["body"], offset=offset)
        head, _, text = page.partition("\n")
        read, offset = read + text, json.loads(head).get("next_offset")
    assert read == body
    assert '"body"' in (await assistant.refused("read_output", **place, path=["bdy"]))["message"]
    beyond = await assistant.refused("read_output", **place, path=["body"], offset=len(body))
    assert f"there are {len(body)} characters" in beyond["message"]


async def test_a_skipped_node_is_told_from_one_whose_output_is_null(assistant):
    run = await assistant.run(
        node("null", "value", "${{ null }}"), node("off", "noop", **{"if": "1 > 2"})
    )
    read = await assistant.text("read_output", run_id=run["run_id"], node_id="null")
    assert read == '{"characters":4}\nnull'
    refusal = await assistant.refused("read_output", run_id=run["run_id"], node_id="off")
    assert "is skipped: its condition is false" in refusal["message"]


async def test_a_large_run_is_summed_up_by_its_failures_and_can_be_paged(assistant):
    run = await assistant.run(
        node("good", "value", "${{ item }}", for_each=list(range(300))),
        node("bad", "fail", {"message": "long " * 800}, for_each=list(range(50))),
        node("lone", "fail", {"message": "apart", "error": {"output": {"log": "left"}}}),
    )
    assert len(json.dumps(run)) < 8000
    assert run["node_counts"] == {"completed": 301, "failed": 52}
    assert {"bad", "bad/0", "lone"} <= run["nodes"].keys()
    assert run["nodes"]["lone"]["output"] == {"log": "left"}
    assert "get_run" in run["nodes_cut"]

    failed, offset = [], 0
    while offset is not None:
        page = await assistant("get_run", run_id=run["run_id"], node_status="failed", offset=offset)
        failed, offset = [*failed, *page["nodes"]], page.get("next_offset")
    assert len(set(failed)) == len(failed) == 52


async def test_a_failure_keeps_its_whole_message_among_many_small_results(assistant):
    message = "because " * 200
    others = [node(f"n{i}", "value", i) for i in range(30)]
    run = await assistant.run(*others, node("bad", "fail", {"message": message}))
    assert message.strip() in run["nodes"]["bad"]["why"]


async def test_an_open_run_is_extended_and_closed(assistant):
    run = {"run_id": (await assistant("run_graph", graph={"open": True}))["run_id"]}
    await assistant("extend_run", **run, graph={"nodes": [node("a", "echo", {"n": 1})]})
    reader = node("b", "echo", {"got": "${{ nodes.a.output.n }}"})
    step = await assistant("extend_run", **run, graph={"nodes": [reader]})
    assert step["nodes"] == {"b": {"type": "echo", "status": "completed", "output": {"got": 1}}}
    assert "extend_run" in step["next"]

    again = await assistant.refused("extend_run", **run, graph={"nodes": [reader]})
    assert again["faults"][0]["reason"] == "DUPLICATE_ID"

    slow = {"nodes": [node("c", "gate", {"name": "extension"})]}
    assert "c" in (await assistant("extend_run", **run, graph=slow, wait_seconds=0))["nodes"]
    await assistant.run(node("a", "open", {"name": "extension"}))
    assert (await assistant("extend_run", **run, close=True))["status"] == "completed"


async def test_a_person_can_answer_an_embedded_engine_and_the_assistant_cannot(assistant):
    asked = await assistant.run(ASK, SHIP)
    run = {"run_id": asked["run_id"]}
    assert (asked["status"], asked["questions"]) == ("waiting", {"ask": ASK["params"]["prompt"]})

    waiting = (await assistant("list_runs", status="waiting"))["runs"]
    assert [each["run_id"] for each in waiting] == [asked["run_id"]]

    with pytest.raises(MCPError, match="unknown tool"):
        await assistant("approve", **run, node_id="ask")
    await assistant.refused("cancel_run", **run, node_id="ask")
    assert (await assistant("wait_for_run", **run))["status"] == "waiting"

    assistant.have_person_approve(asked)
    assert (await assistant("wait_for_run", **run))["output"] == {"ship": "shipped"}


async def test_a_cancel_is_no_answer(assistant):
    regardless = node("regardless", "noop", depends_on="ask", join="always")
    run = {"run_id": (await assistant.run(ASK, regardless))["run_id"]}
    await assistant("cancel_run", **run, reason="changed my mind")
    ended = await assistant("wait_for_run", **run)
    assert (ended["status"], ended["node_counts"]) == ("cancelled", {"cancelled": 2})
    assert "changed my mind" in ended["error"]["message"]
