"""Saved graphs, and the schedules that submit them."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.base.errors import (
    InvalidRequestError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from dagwire_server.base.limits import TEMPLATE_BYTES
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import encode, quote, shorten
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.graph.compiler import Compiler
from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.runtime.runs.idempotency import check_same, idempotency_record
from dagwire_server.runtime.services import cron
from dagwire_server.runtime.services.submission import Submission, SubmissionService
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1


@dataclass(frozen=True, slots=True)
class ScheduleTiming:
    poll_seconds: float = 30
    """The loop's clock does not follow the wall clock when that is set, or the machine sleeps."""
    refusal_grace_micros: int = 0
    """For this long after it is due, a firing that is refused here is left to other servers."""
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the schedules may have changed."""
    announce: Callable[[], None] = lambda: None
    """Tells other servers that they have."""


class Templates:
    def __init__(
        self,
        store: Store,
        submissions: SubmissionService,
        compiler: Compiler,
        secrets: Secrets,
        clock: Clock,
        timing: ScheduleTiming,
    ) -> None:
        self.metadata_store = store.metadata_store
        self._store = store
        self._submissions = submissions
        self._compiler = compiler
        self._clock = clock
        self._timing = timing
        self._secrets = secrets.unnamed()
        self._firing = asyncio.Lock()
        """This keeps a schedule from firing once its change or deletion has been acknowledged."""

    async def save(self, name: str, source: str | TaskGraph, request_id: str) -> int:
        plan = await Submission(source).read(
            lambda: self._compiler.compile(source, input_is_complete=False)
        )
        document = source if isinstance(source, str) else encode(plan.spec.graph).decode()
        if (size := len(document.encode())) > TEMPLATE_BYTES:
            message = f"the template's size is {size:,}, over the limit of {TEMPLATE_BYTES:,}"
            raise InvalidRequestError(message)
        await asyncio.to_thread(self._refuse_secrets, document, "the template")
        idempotency = idempotency_record(request_id, ("save template", name, document))
        holder = await self.metadata_store.save_template(
            name, document, self._clock.now(), idempotency
        )
        return int(check_same(holder, idempotency).subject)

    async def delete(self, unwanted: TemplateRef, request_id: str) -> None:
        idempotency = idempotency_record(request_id, ("delete template", unwanted))
        check_same(await self.metadata_store.delete_template(unwanted, idempotency), idempotency)

    async def save_schedule(self, schedule: ScheduleRecord, request_id: str) -> ScheduleRecord:
        idempotency = idempotency_record(request_id, ("save schedule", schedule))
        next_time = cron.next_time(schedule.cron, schedule.time_zone, self._clock.now())
        if not next_time:
            raise InvalidRequestError(f"the cron expression {quote(schedule.cron)} never fires")
        template = await self.metadata_store.read_template(
            TemplateRef(schedule.template, schedule.version)
        )
        submission = Submission(template.document, schedule.input_json, is_saved=True)
        self._refuse_secrets(schedule.input_json, "the input")
        await self._submissions.check(submission)

        schedule = schedule._replace(next_time=next_time)
        async with self._firing:
            check_same(await self.metadata_store.save_schedule(schedule, idempotency), idempotency)
        self._timing.woken.set()
        self._timing.announce()
        for saved in await self.metadata_store.list_schedules(schedule.name, 1):
            if saved.name == schedule.name:
                return saved
        raise NotFoundError(f"the schedule {quote(schedule.name)} has since been deleted")

    async def delete_schedule(self, name: str, request_id: str) -> None:
        idempotency = idempotency_record(request_id, ("delete schedule", name))
        async with self._firing:
            check_same(await self.metadata_store.delete_schedule(name, idempotency), idempotency)

    async def fire_forever(self) -> NoReturn:
        while True:
            try:
                async with self._firing:
                    seconds = await self._fire_first()
            except StoreError, UnavailableError:
                seconds = _RETRY_SECONDS
            await nap(self._timing.woken, seconds)

    def _refuse_secrets(self, text: str, what: str) -> None:
        """It is kept as it was written, for every reader, and so cannot be masked."""
        if self._secrets.spans(text):
            raise InvalidRequestError(
                f"a secret is written out in {what}: "
                "write ${{ secrets.NAME }} in the params that need it instead"
            )

    async def _fire_first(self) -> float:
        """Fire the schedule that is due soonest, if it is due. Gives the seconds to wait."""
        schedule, now = await self.metadata_store.first_schedule(), self._clock.now()
        if schedule is None:
            return self._timing.poll_seconds
        if schedule.next_time > now:
            return min((schedule.next_time - now) / 10**6, self._timing.poll_seconds)
        fired = schedule._replace(next_time=0, last_problem="")
        try:
            fired = fired._replace(next_time=cron.next_time(schedule.cron, schedule.time_zone, now))
            fired = await self._fire(fired, schedule.next_time)
        except UnavailableError:
            raise
        except RefusedError as error:
            if now < schedule.next_time + self._timing.refusal_grace_micros:
                return _RETRY_SECONDS
            fired = fired._replace(last_problem=shorten(str(error)))
        if fired.last_problem:
            where = {"schedule": fired.name, "problem": fired.last_problem}
            logger.warning("a schedule started no run", extra=where)
        await self.metadata_store.note_firing(fired, schedule.next_time)
        return 0

    async def _fire(self, schedule: ScheduleRecord, due_time: int) -> ScheduleRecord:
        if not schedule.allow_overlap:
            previous = await self._store.read_record(schedule.last_run_id)
            if previous and previous.status not in RUN_ENDED:
                return schedule._replace(last_problem=f"its run {previous.run_id} had not ended")
        # The request id makes a crash before the firing is noted harmless. No client can send
        # one like it, since theirs hold no line break.
        request_id = f"schedule\n{schedule.name}\n{due_time}"
        template = TemplateRef(schedule.template, schedule.version)
        started = await self._submissions.submit_template(
            template, Submission("", schedule.input_json), request_id, schedule
        )
        return schedule._replace(last_run_id=started.run_id)
