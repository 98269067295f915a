from datetime import UTC, datetime
from uuid import uuid4

import pytest

import dagwire
from tests.graphs import graph, node
from tests.sdk.graphs import value

TEXT = "# kept\nnodes: [{id: a, type: noop}]\noutput: first\n"


async def test_a_template_is_named_with_or_without_its_version(client):
    name = uuid4().hex
    assert [await client.save_template(name, each) for each in (TEXT, value("second"))] == [1, 2]
    assert (await client.run(template=f"{name}@1")).output == "first"
    assert (await client.run(template=name)).output == "second"
    assert (await client.validate(template=name)).valid
    assert (await client.get_template(name, 1)).document == TEXT

    await client.delete_template(name, 1)
    assert [(t.version, t.document) for t in await client.list_templates(name)] == [(2, None)]
    await client.delete_template(name)
    with pytest.raises(dagwire.NotFoundError):
        await client.submit(template=name)


@pytest.mark.parametrize(
    "plan", [{}, {"graph": TEXT, "template": "a"}, {"template": "a@"}, {"template": "a@latest"}]
)
async def test_a_plan_is_one_graph_or_one_well_named_template(client, plan):
    with pytest.raises(dagwire.InvalidRequestError, match="template"):
        await client.submit(**plan)


async def test_a_bad_template_raises_all_of_its_faults(client):
    with pytest.raises(dagwire.InvalidGraphError) as refusal:
        await client.save_template("bad", graph(*(node(f"n{n}", "nope") for n in range(200))))
    assert len(refusal.value.faults) == 200


async def test_a_schedule_comes_back_as_it_was_saved(client):
    name = uuid4().hex
    await client.save_template(name, value("${{ input }}"))
    settings = (name, f"{name}@1", "0 9 1 1 *", "Asia/Tokyo", {"n": 1}, True)
    schedule = await client.save_schedule(*settings)
    assert schedule == dagwire.Schedule(*settings, schedule.next_at, None, None)
    assert schedule.next_at > datetime.now(UTC)
    assert schedule in await client.list_schedules()
    await client.delete_schedule(name)
    assert schedule not in await client.list_schedules()
