"""The calls about templates and schedules."""

from functools import partial

from dagwire.v1 import templates_pb2 as pb
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.rpc import fields
from dagwire_server.api.rpc.paging import append_to, fill_page, read_number
from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import DEFAULT_PAGE_ITEMS, INLINE_VALUE_BYTES, PAGE_ITEMS
from dagwire_server.runtime.engine import Engine
from dagwire_server.store.metadata import ScheduleRecord, TemplateRecord, TemplateRef


class TemplateCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._caller = caller
        self._templates = engine.templates
        self._metadata_store = engine.templates.metadata_store
        self._limits = engine.compiler.limits

    async def save_template(self, request: pb.SaveTemplateRequest) -> pb.SaveTemplateResponse:
        if "@" in _name(request.name):
            raise InvalidRequestError('name cannot hold "@", which comes before a version')
        source = fields.source(request)
        version = await self._templates.save(request.name, source, fields.request_id(request))
        return pb.SaveTemplateResponse(version=version)

    async def get_template(self, request: pb.GetTemplateRequest) -> pb.GetTemplateResponse:
        record = await self._metadata_store.read_template(
            TemplateRef(_name(request.name), request.version)
        )
        return pb.GetTemplateResponse(template=_template(record))

    async def list_templates(self, request: pb.ListTemplatesRequest) -> pb.ListTemplatesResponse:
        if request.name:
            after = read_number(request.page_token, "page_token")
            records = await self._metadata_store.list_versions(request.name, after, PAGE_ITEMS)
            if not (records or after):
                raise TemplateRef(request.name).not_found()
        else:
            records = await self._metadata_store.list_templates(request.page_token, PAGE_ITEMS)
        response = pb.ListTemplatesResponse(templates=map(_template, records))
        if len(records) == PAGE_ITEMS:
            response.next_page_token = (
                str(records[-1].version) if request.name else records[-1].name
            )
        return response

    async def delete_template(self, request: pb.DeleteTemplateRequest) -> pb.DeleteTemplateResponse:
        unwanted = TemplateRef(_name(request.name), request.version)
        await self._templates.delete(unwanted, fields.request_id(request))
        return pb.DeleteTemplateResponse()

    async def save_schedule(self, request: pb.SaveScheduleRequest) -> pb.SaveScheduleResponse:
        given = request.schedule
        input_json = fields.json_text(
            given.input_json, "input_json", self._limits, INLINE_VALUE_BYTES
        )
        schedule = ScheduleRecord(
            name=_name(given.name),
            template=fields.required(given.template.name, "template"),
            version=given.template.version,
            cron=fields.name(" ".join(given.cron.split()), "cron"),
            time_zone=fields.name(given.time_zone or "UTC", "time_zone"),
            allow_overlap=given.allow_overlap,
            input_json=input_json.decode(),
            author=self._caller.name,
        )
        saved = await self._templates.save_schedule(schedule, fields.request_id(request))
        return pb.SaveScheduleResponse(schedule=_schedule(saved))

    async def list_schedules(self, request: pb.ListSchedulesRequest) -> pb.ListSchedulesResponse:
        records = await self._metadata_store.list_schedules(
            request.page_token, DEFAULT_PAGE_ITEMS + 1
        )
        response = pb.ListSchedulesResponse()
        add = partial(append_to, response.schedules)
        if rest := fill_page(map(_schedule, records), add, "", DEFAULT_PAGE_ITEMS):
            response.next_page_token = records[int(rest)].name
        return response

    async def delete_schedule(self, request: pb.DeleteScheduleRequest) -> pb.DeleteScheduleResponse:
        await self._templates.delete_schedule(_name(request.name), fields.request_id(request))
        return pb.DeleteScheduleResponse()


def _name(name: str) -> str:
    return fields.name(fields.required(name, "name"), "name")


def _template(record: TemplateRecord) -> pb.Template:
    return pb.Template(
        name=record.name,
        version=record.version,
        time_unix_micros=record.time,
        document=record.document,
    )


def _schedule(record: ScheduleRecord) -> pb.Schedule:
    return pb.Schedule(
        name=record.name,
        template=pb.TemplateVersion(name=record.template, version=record.version),
        cron=record.cron,
        time_zone=record.time_zone,
        input_json=record.input_json,
        allow_overlap=bool(record.allow_overlap),
        next_unix_micros=record.next_time,
        last_run_id=record.last_run_id,
        last_problem=record.last_problem,
    )
