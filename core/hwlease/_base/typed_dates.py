"""Parsing dates and times as people type them, with dateutil. Ambiguous text is refused."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta

from dateutil import parser  # type: ignore[import-untyped]
from dateutil.relativedelta import relativedelta  # type: ignore[import-untyped]

from hwlease.errors import UsageError

_WEEKDAYS = parser.parserinfo().weekday


def read_date(text: str, now: datetime) -> datetime:
    """Parse a date or time. An incomplete date, such as `5 Jan`, means its latest occurrence up to `now`.

    Raises:
        UsageError: The order of the day and the month is unclear.
        ValueError: The text is not a date.
    """
    text = _spelled_out(text, now)
    # After a leading year, as in `2026-01-05` or `20260105T0930`, the month always comes before the day.
    if re.match(r"\d{4}\D|\d{8}T", text):
        return _latest(text, now, dayfirst=False)
    meanings = {_latest(text, now, dayfirst=dayfirst) for dayfirst in (False, True)}
    # A date such as `26-01-05` may also begin with a year of two digits.
    if re.match(r"\d\d([-/.])\d\d?\1\d\d?\b", text):
        meanings.add(_latest(text, now, yearfirst=True))
    if len(meanings) > 1:
        forms = (f"`{each.isoformat().removesuffix('T00:00:00')}`" for each in sorted(meanings))
        raise UsageError(f"{text!r} is ambiguous as a date; write {' or '.join(forms)}")
    return meanings.pop()


def _spelled_out(text: str, now: datetime) -> str:
    """Rewrite the forms that dateutil does not know, or would misread."""
    text = text.upper()
    if found := re.search(r"\b(TODAY|YESTERDAY)\b", text):
        day = now.date() - timedelta(days=found[0] == "YESTERDAY")
        text = f"{day} {text.replace(found[0], '', 1)}"
    elif (found := re.match(r"LAST (\w+)", text)) and (weekday := _WEEKDAYS(found[1])) is not None:
        day = now.date() - timedelta(days=(now.weekday() - weekday) % 7 or 7)
        text = f"{day}{text[found.end() :]}"
    elif found := re.match(r"(\d{4})-?W(\d\d)(?:-?(\d))?", text):
        day = date.fromisocalendar(int(found[1]), int(found[2]), int(found[3] or 1))
        text = f"{day}{text[found.end() :]}"
    text = text.replace("NOON", "12:00").replace("MIDNIGHT", "00:00")
    text = re.sub(r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]", r"\1-\2-\3 ", text)
    # dateutil follows POSIX, where UTC+8 is eight hours behind UTC. People mean eight hours ahead.
    text = re.sub(r"(UTC|GMT) ?(?=[+-]\d)", "", text)
    # Refuse text that dateutil would misread. It reads `9.30` as the ninth of the month, and it reads a
    # malformed duration such as `2 hours 5` or `3 mon` as a time of day or a Monday.
    if re.search(
        r"(?<![\d:.])\d+\.\d+(?![\d.])|\d ?([HMS]|HOURS?|MINUTES?|SECONDS?)(?![A-Z])|^\d+ ?MON$", text
    ):
        raise ValueError(text)
    return text


def _latest(text: str, now: datetime, **order: bool) -> datetime:
    """Return the text's latest occurrence up to `now`. `order` is dateutil's `dayfirst` or `yearfirst`."""

    def read(default: datetime) -> datetime:
        moment: datetime = parser.parse(text, default=default, tzinfos=_zone_offset, **order)
        return moment

    # dateutil takes each field that the text leaves out from a default date. So parse the text with two
    # defaults: a field that differs between the results was left out. Both defaults are in leap years and in
    # months of 31 days, so that any day in the text exists, and they fall on different weekdays.
    one, other = read(datetime(2000, 1, 1)), read(datetime(2004, 3, 12))
    if one.year == other.year:
        return read(datetime(one.year, 1, 1))
    if one.tzinfo:
        now = now.astimezone(one.tzinfo)
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if one.month == other.month:
        default, step = today.replace(month=1, day=1), relativedelta(years=1)
    elif one.day == other.day:
        default, step = today.replace(day=1), relativedelta(months=1)
    elif one.weekday() == other.weekday():
        default, step = today, relativedelta(weeks=1)
    else:
        default, step = today, relativedelta(days=1)
    # Step back until the text names an existing date that is not in the future. That can take several steps:
    # not every month has a 31st, and the latest 29 February may be eight years ago.
    for steps_back in range(9):
        with suppress(ValueError):
            if (moment := read(default - step * steps_back)) <= now:
                return moment
    raise ValueError(text)


def _zone_offset(name: str | None, offset_s: int | None) -> int | None:
    """Return a time zone's offset from UTC in seconds.

    Names other than UTC and this host's own are refused, since a name such as CST has several meanings.
    """
    if name is None or offset_s is not None:
        return offset_s
    if name not in time.tzname:
        raise ValueError(name)
    return -(time.timezone if name == time.tzname[0] else time.altzone)
