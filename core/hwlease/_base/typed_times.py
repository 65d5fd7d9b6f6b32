"""Reading the value of `--since`: a duration, a date, a time of day, or a word such as `yesterday`."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta

from hwlease._base.typed_dates import read_date
from hwlease._base.typed_text import cleaned
from hwlease._base.units import LONGEST_DURATION_S, parse_duration
from hwlease.errors import UsageError

_LONGEST_TEXT = 100
_UNITS = {"d": ("days", 86400), "h": ("hours", 3600), "m": ("minutes", 60), "s": ("seconds", 1)}


def parse_since(typed: str, now: datetime) -> float:
    """Return the Unix time that a value stands for. `now` is the local time, without a zone.

    A date or time that leaves something out, such as `09:30`, `monday` or `5 Jan`, means its latest
    occurrence up to `now`. Raises `UsageError` if the value is ambiguous or cannot be read.
    """
    text = cleaned(typed)
    if len(text) <= _LONGEST_TEXT:
        if meanings := _likely_meanings(text, now):
            offered = ", or ".join(f"`{form}` for {meaning}" for form, meaning in meanings.items())
            raise UsageError(f"{typed!r} is ambiguous; write {offered}")
        try:
            if text.startswith("@"):
                return datetime.fromtimestamp(float(text[1:])).timestamp()
            if (seconds := _seconds_ago(text)) is not None:
                return now.timestamp() - seconds
            return read_date(text, now).timestamp()
        except UsageError:
            raise
        except (ValueError, ArithmeticError, OSError):
            pass
    raise UsageError(
        f"{typed!r:.80} is neither a duration nor a date; "
        "write `12h`, `7d`, `yesterday`, `09:30`, `2026-01-05` or `2026-01-05T09:30`"
    )


def _likely_meanings(text: str, now: datetime) -> dict[str, str]:
    """For an ambiguous value, map each unambiguous spelling to its meaning. Otherwise return {}."""
    if re.fullmatch(r"\d+(\.\d*)?|\.\d+", text):
        return _meanings_of_number(text, now)
    if re.fullmatch(r"(?i)(last|this|past) (week|month|year)", text):
        today, period = now.date(), text.lower().split()[1]
        days, first = {
            "week": (7, today - timedelta(today.weekday())),
            "month": (30, today.replace(day=1)),
            "year": (365, today.replace(month=1, day=1)),
        }[period]
        return {f"{days}d": f"the last {days} days", str(first): f"the start of this {period}"}
    return {}


def _meanings_of_number(text: str, now: datetime) -> dict[str, str]:
    number, meanings = float(text), {}
    if len(text) == 4 and text.isdecimal() and 1970 <= number <= now.year:
        meanings[f"{text}-01-01"] = "that year"
    if len(text) == 8:
        with suppress(ValueError):
            meanings[str(datetime.strptime(text, "%Y%m%d").date())] = "that date"
    if LONGEST_DURATION_S < number < 1e10:
        meanings[f"@{text}"] = "that Unix time"
    for unit, (name, seconds) in _UNITS.items():
        if number * seconds <= LONGEST_DURATION_S and (number < 1000 or unit == "s"):
            meanings[f"{text}{unit}"] = name
    return meanings


def _seconds_ago(text: str) -> float | None:
    """Return the seconds in a duration such as `2h`, `2 hours ago` or `last 7 days`, or else None."""
    if text.lower() == "now":
        return 0
    amount = re.sub(r"(?i)^(-|(the )?(last|past) )| ago$", "", text)
    amount = re.sub(r"(?i)^(an? |(?=hour$|day$))", "1 ", amount)
    # Slurm's `1-00:00:00` and `48:00:00` can only be durations. `09:30:00` and `2026-01` have the form of
    # Slurm's durations too, but are left to be read as a time of day and a date.
    is_over_a_day = (found := re.fullmatch(r"(\d+):\d\d:\d\d", amount)) and int(found[1]) > 23
    is_iso_week = re.match(r"\d{4}W\d\d", amount)
    if is_iso_week or not (is_over_a_day or re.match(r"[\d.,]+ ?[A-Za-z]|\d+-\d+:", amount)):
        return None
    try:
        return parse_duration(amount)
    except UsageError:
        # If the text has a duration's unit, it is ambiguous or too long, and the error says so. Other text,
        # such as `5 Jan` or `9am`, may be a date, which the caller tries next.
        if re.fullmatch(r"(?i)[\d.,]+ ?([smhdwy]|mo|months?|years?|days?|h ?\d+)", amount):
            raise
        return None
