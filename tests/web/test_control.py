"""What a person can change from the page."""

import pytest
from playwright.async_api import expect

from tests.api.tokens import make_token, unique
from tests.graphs import chain, edge, graph, node

pytestmark = pytest.mark.asyncio(loop_scope="module")

SCHEMA = {
    "properties": {
        "account": {"type": "string", "title": "Account"},
        "amount": {"type": "integer", "minimum": 1},
        "speed": {"enum": ["slow", "fast"], "default": "slow"},
        "urgent": {"type": "boolean"},
        "address": {"properties": {"city": {"type": "string"}}, "required": ["city"]},
        "tags": {"type": "array"},
        "note": {"type": "string"},
    },
    "required": ["account", "amount"],
}


def shown_run_id(visitor):
    return visitor.page.url.partition("#/runs/")[2]


async def test_the_inbox_answers_with_a_form_made_from_the_schema(visitor, client):
    run = await client.run(graph(node("ask", "human", {"prompt": "Refund?", "schema": SCHEMA})))
    await visitor.visit("inbox")
    question = visitor.page.get_by_role("article").filter(has_text="Refund?")
    await expect(question).to_contain_text("amountAt least 1.")
    await expect(question.get_by_role("group")).to_have_text("address (optional)city")
    typed = {"Account": "007", "amount": "0", "city": "Oslo", "tags": "[1]", "Your name": "ada"}
    for label, text in typed.items():
        await question.get_by_label(label).fill(text)
    await question.get_by_label("urgent").select_option("No")
    await visitor.press("Approve", question)
    await expect(question.get_by_role("alert")).to_contain_text("minimum")

    await question.get_by_label("amount").fill(str(10**30 + 1))
    await visitor.press("Approve", question)
    await expect(question).to_have_count(0)
    await expect(visitor.page.locator("main > .page")).to_be_focused()
    answer = await client.output(run.id, "ask")
    assert answer["by"] == "ada"
    assert answer["data"] == {
        "account": "007",
        "amount": 10**30 + 1,
        "speed": "slow",
        "urgent": False,
        "address": {"city": "Oslo"},
        "tags": [1],
    }


async def test_a_named_approver_rejects_in_their_own_name_and_cannot_control_the_run(
    visitor, client
):
    name = unique("approver")
    token = await make_token(visitor.server, "approve", name=name)
    ask = node("ask", "human", {"prompt": "Ship?", "schema": SCHEMA})
    run = await client.run(graph(ask, node("undo"), edges=[edge("ask", "undo", on="rejected")]))
    await visitor.visit(f"runs/{run.id}", token, node="ask")
    await visitor.panel.get_by_label("Comment").fill("too risky")
    await expect(visitor.panel.get_by_label("Your name")).to_have_count(0)
    await expect(visitor.page.get_by_role("button", name="Cancel")).to_have_count(0)
    await visitor.press("Reject")
    await visitor.sees_run("Completed")
    assert await visitor.edges(1) == {"ask undo": "taken"}
    answer = await client.output(run.id, "ask")
    assert (answer["approved"], answer["by"], answer["comment"]) == (False, name, "too risky")


async def test_one_who_may_not_answer_is_told_first_and_the_parent_waits(visitor, client):
    name = unique("submitter")
    token = await make_token(visitor.server, "admin", name=name)
    others = node("others", "human", {"prompt": "?", "approvers": ["ada"]}, for_each=[1])
    barred = node("barred", "human", {"prompt": "?", "not_submitter": True})
    async with visitor.server.client(token=token) as submitter:
        run = await submitter.run(graph(others, barred))
    await visitor.visit(f"runs/{run.id}", token, node="barred")
    await expect(visitor.node("others", "waiting")).to_be_visible()
    await expect(visitor.panel).to_contain_text(f"{name} submitted the run, so another must")
    await visitor.go(f"runs/{run.id}", node="others/0")
    await expect(visitor.panel).to_contain_text(f"{name} is not among the approvers")
    await expect(visitor.page.get_by_role("button", name="Approve")).to_have_count(0)


async def test_a_run_is_paused_resumed_cancelled_and_retried(visitor, client):
    run = await client.submit(graph(node("a", "gate"), node("b", "gate")))
    await visitor.visit(f"runs/{run.id}", node="a")
    await visitor.press("Pause")
    await visitor.sees_run("Paused")
    await visitor.press("Resume")
    await visitor.sees_run("Running")

    await visitor.press("Cancel node")
    await visitor.press("Cancel node", visitor.dialog)
    await expect(visitor.node("a", "cancelled")).to_be_visible()
    await visitor.press("Cancel")
    await visitor.dialog.get_by_label("Reason").fill("wrong branch")
    await visitor.page.keyboard.press("Enter")
    await visitor.sees_run("Cancelled")
    assert "wrong branch" in (await client.get(run.id)).error.message

    await visitor.press("Retry")
    await visitor.press("Retry run")
    await visitor.sees_run("Running")
    await expect(visitor.section("Attempts")).to_contain_text("2. Running")


async def test_a_run_that_spent_its_budget_is_retried_with_a_new_one(visitor, client):
    run = await client.run(graph(*chain(2, "spend", {"input_tokens": 10}), budget={"tokens": 5}))
    await visitor.visit(f"runs/{run.id}")
    await expect(visitor.panel).to_contain_text("BUDGET_EXCEEDED")
    await visitor.press("Retry")
    await visitor.dialog.get_by_label("Replace the budget").check()
    await visitor.dialog.get_by_label("Tokens").fill("100")
    await visitor.press("Retry run")
    await visitor.sees_run("Completed")


async def test_a_fork_takes_new_params_and_input(visitor, client):
    nodes = node("kept", "echo"), node("say", "echo", {"a": 1, "to": "${{ input.to }}"})
    run = await client.run(graph(*nodes, input={"to": "x"}))
    await visitor.visit(f"runs/{run.id}", node="say")
    await visitor.press("Fork from here")
    await visitor.dialog.get_by_label("Params of say").fill("{")
    await visitor.press("Start fork")
    await expect(visitor.dialog.get_by_role("alert")).to_contain_text("JSON")
    await visitor.dialog.get_by_label("Params of say").fill('{"a": 2}')
    await visitor.press("Start fork")
    await expect(visitor.dialog.get_by_role("alert")).to_contain_text('cannot remove the key "to"')
    await visitor.dialog.get_by_label("Params of say").fill('{"a": 2, "to": "${{ input.to }}"}')
    await visitor.dialog.get_by_role("textbox", name="Input").fill('{"to": "y"}')
    await visitor.press("Start fork")
    await expect(visitor.panel).to_contain_text(f"dagwire.forked_from={run.id}")
    assert (await client.wait(shown_run_id(visitor))).output["say"] == {"a": 2, "to": "y"}
    await visitor.node("kept", "completed").click()
    await expect(visitor.panel).to_contain_text("reused from an earlier run")


async def test_the_editor_points_at_faults_and_submits_once_if_a_reply_is_lost(visitor, client):
    page, name = visitor.page, unique("edited")
    text = f"name: {name}\nnodes:\n  - {{id: a, type: valeu, params: '${{{{ input.n }}}}'}}\n"
    await visitor.lose_first_reply("SubmitGraph")
    await visitor.visit("new")
    await expect(page.get_by_text("Valid, 4 nodes")).to_be_visible()
    document = page.get_by_label("Graph document")
    await document.fill(text)
    await page.get_by_role("button", name='did you mean "value"?').click()
    await expect(document).to_be_focused()
    await page.keyboard.type("value")
    await page.get_by_label("Input").fill('{"n": 7}')
    await expect(visitor.node("a", "pending")).to_be_visible()

    await visitor.press("Submit")
    await expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
    await document.press("Control+Enter")
    await visitor.sees_run("Completed")
    assert [run.id async for run in client.list(name=name)] == [shown_run_id(visitor)]
    assert await client.output(shown_run_id(visitor)) == {"a": 7}

    await page.get_by_role("link", name="Edit a copy").click()
    await page.wait_for_function(
        "() => document.querySelector('textarea')?.value.includes('\"n\": 7')"
    )

    lost = await visitor.lose_first_reply("SubmitGraph")
    await visitor.press("Submit")
    await lost.wait()
    await expect(page.get_by_text("may have started a run")).to_be_visible()
    await page.get_by_label("Dry run").check()
    await visitor.press("Submit")
    await expect(page.locator(".run-header .dry-run")).to_have_text("Dry run")
    assert len([run async for run in client.list(name=name)]) == 3
