"""Fitting the history's table to a narrow terminal, so that the jobs can still be told apart."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

_ENOUGH_FOR_A_JOB = 24
_GAP = 2
_WHOLE_ID = 12
_ALWAYS_WHOLE_IDS_FROM = 80


class Layout(NamedTuple):
    """The formats and widths of the history table's columns, other than the `job` column."""

    id_length: int = _WHOLE_ID
    today_format: str = "%Y-%m-%d %H:%M"
    earlier_format: str = "%Y-%m-%d %H:%M"
    devices_heading: str = "devices"
    exit_width: int = len("143 stopped SIGTERM")
    """The width at which the outcome wraps."""

    def started(self, unix_time: float) -> str:
        moment = datetime.fromtimestamp(unix_time)
        return f"{moment:{self.today_format if moment.date() == date.today() else self.earlier_format}}"


_WIDEST_FIRST = (
    Layout(),
    Layout(_WHOLE_ID, "%m-%d %H:%M", "%m-%d %H:%M", "n", len("1 dependency")),
    # A shortened id is still usable, since every command that takes an id accepts a prefix of it.
    Layout(6, "%H:%M", "%m-%d", "n", len("dependency")),
)


def choose_layout(width: int, job_width: int, figure_widths: Sequence[int], exit_width: int) -> Layout:
    """Return the most detailed layout that leaves enough of `width` for the `job` column.

    The other arguments are the widths of the columns' longest cells. `figure_widths` are those of the `time`
    and `energy` columns.
    """
    for layout in _WIDEST_FIRST[: -1 if width >= _ALWAYS_WHOLE_IDS_FROM else None]:
        started_width = max(len("started"), len(layout.started(0)))
        fixed = layout.id_length, started_width, len(layout.devices_heading), *figure_widths
        room = width - sum(fixed) - _GAP * (len(fixed) + 1)
        if room >= min(job_width, _ENOUGH_FOR_A_JOB) + min(exit_width, layout.exit_width):
            break
    return layout._replace(exit_width=max(layout.exit_width, room - job_width, room // 3))
