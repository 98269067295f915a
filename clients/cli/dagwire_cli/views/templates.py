"""Templates and schedules, as tables."""

from collections.abc import Iterable, Iterator

from dagwire import Schedule, Template
from dagwire_cli.views.text import first_line, local_time, table


def templates(found: Iterable[Template]) -> Iterator[str]:
    rows = [(each.name, str(each.version), local_time(each.saved_at)) for each in found]
    return table([("TEMPLATE", "VERSION", "SAVED"), *rows])


def schedules(found: Iterable[Schedule]) -> Iterator[str]:
    rows = [
        (
            each.name,
            each.template,
            each.cron,
            each.time_zone,
            # With its zone, which may not be the schedule's.
            f"{local_time(each.next_at)} {each.next_at.astimezone():%Z}"
            if each.next_at
            else "never",
            each.last_run_id or "",
            first_line(each.last_problem or ""),
        )
        for each in found
    ]
    return table([("SCHEDULE", "TEMPLATE", "CRON", "ZONE", "NEXT", "LAST RUN", "PROBLEM"), *rows])
