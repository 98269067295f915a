"""When a cron expression next fires."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.values import quote

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_time(cron: str, time_zone: str, after: int) -> int:
    """The first time after `after`, both in Unix microseconds; 0 if there is none."""
    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(time_zone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        message = f'unknown time zone {quote(time_zone)}: use a name such as "Europe/Paris"'
        raise InvalidRequestError(message) from None
    try:
        moments = CronSim(_NICKNAMES.get(cron, cron), datetime.fromtimestamp(after // 10**6, zone))
    except CronSimError as error:
        raise InvalidRequestError(f"invalid cron expression {quote(cron)}: {error}") from None
    # During the second pass of a repeated hour, the first answer may lie in the first pass.
    times = (int(moment.timestamp()) * 10**6 for moment in moments)
    return next((time for time in times if time > after), 0)
