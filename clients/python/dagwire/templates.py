"""Calls about templates and schedules."""

from dagwire import decoding, submission
from dagwire.connection import Connection
from dagwire.encoding import Graph, Input, plan_fields
from dagwire.results import Schedule, Template
from dagwire.v1 import templates_pb2 as pb


async def save_template(connection: Connection, name: str, graph: Graph) -> int:
    """Save a graph as a template's next version, unless it is the latest. Give its version."""
    plan = plan_fields(graph, None)
    request = pb.SaveTemplateRequest(name=name, **plan)
    async with submission.with_all_faults(connection, plan):
        return (await connection.change((await connection.engine()).SaveTemplate, request)).version


async def get_template(connection: Connection, name: str, version: int = 0) -> Template:
    """Give a template with its document; by default, its latest version."""
    engine = await connection.engine()
    request = pb.GetTemplateRequest(name=name, version=version)
    response = await connection.call(engine.GetTemplate, request)
    return decoding.template(response.template)


async def list_templates(connection: Connection, name: str | None = None) -> list[Template]:
    """Give each template's latest version by name, or every version of one, oldest first."""
    engine = await connection.engine()
    pages = connection.pages(engine.ListTemplates, pb.ListTemplatesRequest(name=name or ""))
    return [decoding.template(message) async for page in pages for message in page.templates]


async def delete_template(connection: Connection, name: str, version: int = 0) -> None:
    """Delete one version of a template; by default, all of them. Its runs stay."""
    request = pb.DeleteTemplateRequest(name=name, version=version)
    await connection.change((await connection.engine()).DeleteTemplate, request)


async def save_schedule(
    connection: Connection,
    name: str,
    template: str,
    cron: str,
    time_zone: str = "UTC",
    input: Input = None,
    allow_overlap: bool = False,
) -> Schedule:
    """Submit a template at the times of `cron`. This replaces any schedule of the same name."""
    plan = plan_fields(None, input, template)
    schedule = pb.Schedule(
        name=name, cron=cron, time_zone=time_zone, allow_overlap=allow_overlap, **plan
    )
    engine = await connection.engine()
    request = pb.SaveScheduleRequest(schedule=schedule)
    response = await connection.change(engine.SaveSchedule, request)
    return decoding.schedule(response.schedule)


async def list_schedules(connection: Connection) -> list[Schedule]:
    """Give the schedules, in order of name."""
    engine = await connection.engine()
    pages = connection.pages(engine.ListSchedules, pb.ListSchedulesRequest())
    return [decoding.schedule(message) async for page in pages for message in page.schedules]


async def delete_schedule(connection: Connection, name: str) -> None:
    """Delete a schedule. Its runs stay."""
    engine = await connection.engine()
    await connection.change(engine.DeleteSchedule, pb.DeleteScheduleRequest(name=name))
