"""Printing jobs and their totals as a table, JSON or CSV. Each printer takes the history block by block."""

from __future__ import annotations

import csv
import json
import os
import shlex
import sys
from collections import deque
from collections.abc import Callable, Iterable, Reversible
from datetime import datetime, timezone
from itertools import islice
from typing import TYPE_CHECKING

from hwlease._base.csv_cells import csv_safe
from hwlease._base.messages import plural, shortened
from hwlease._base.signals import signal_name
from hwlease._base.units import format_duration, format_joules
from hwlease.engine.pool import NEVER_STARTED, user_name
from hwlease.features.history.columns import Columns
from hwlease.features.history.entry import HistoryEntry, read_entry, report_json
from hwlease.features.history.layout import choose_layout
from hwlease.features.history.store import Block
from hwlease.features.history.totals import Totals, add_up

if TYPE_CHECKING:
    from rich.table import Table

_CSV_COLUMNS: dict[str, Callable[[HistoryEntry], object]] = {
    "id": lambda job: job.id,
    "name": lambda job: job.name,
    "parent": lambda job: job.parent,
    "host": lambda job: job.host,
    "started": lambda job: datetime.fromisoformat(job.started).astimezone(timezone.utc).isoformat(),
    "wall_s": lambda job: None if job.is_lost else job.wall_s,
    "exit_code": lambda job: job.exit_code,
    "ended": lambda job: job.ended,
    "devices": lambda job: " ".join(device.key for device in job.devices),
    "device_hours": lambda job: None if job.is_lost else round(job.device_hours, 9),
    "lease_j": lambda job: job.energy.lease_j,
    "command": lambda job: shlex.join(job.command),
    "lease_j_complete": lambda job: _about_energy(job, not job.energy.is_lower_bound()),
    "lease_j_estimated": lambda job: _about_energy(job, job.energy.is_estimate()),
    "signal": lambda job: signal_name(job.signal) if job.signal else None,
    "stopped_by": lambda job: job.stopped_by,
    "stop_reason": lambda job: job.stop_reason,
}
_ENDINGS = {
    "exit": None,
    "time_limit": "limit",
    "not_started": "not started",
    **{each: each for each in ("abandoned", "cancelled", "dependency", "lost")},
}


def print_json(blocks: Iterable[Block]) -> None:
    jobs = Columns.of()
    print('{"schema": 1,\n "jobs": [', end="")
    for block in blocks:
        print("," if jobs.ids else "", ",\n  ".join(map(report_json, block.lines())), sep="\n  ", end="")
        jobs.extend(block.jobs)
    print(f'],\n "totals": {json.dumps(add_up(jobs)._asdict())}}}')


def print_csv(blocks: Iterable[Block]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for block in blocks:
        for job in map(read_entry, block.lines()):
            writer.writerow([csv_safe(cell_of(job)) for cell_of in _CSV_COLUMNS.values()])


def _about_energy(job: HistoryEntry, fact: bool) -> str | None:
    return None if job.energy.lease_j is None else str(fact).lower()


def print_table(blocks: Iterable[Block], most_rows: int | None) -> None:
    from hwlease.cli.views import tables

    jobs, last_blocks = Columns.of(), deque[Block](maxlen=most_rows)
    for block in blocks:
        jobs.extend(block.jobs)
        last_blocks.append(block)
    shown = _last_lines(last_blocks, most_rows or len(jobs.ids))
    console, totals = tables.console(), add_up(jobs)
    if not shown:
        console.print("No finished jobs.")
        return
    console.print(_table(list(map(read_entry, shown)), console.width), "")
    console.print(_summary(totals), soft_wrap=True)
    if totals.jobs > len(shown):
        console.print(f"The table has the last {len(shown)}; --all draws every one.")


def _last_lines(blocks: Reversible[Block], count: int) -> list[bytes]:
    backwards = (line for block in reversed(blocks) for line in reversed(block.lines()))
    return list(islice(backwards, count))[::-1]


def _table(entries: list[HistoryEntry], width: int) -> Table:
    from rich.cells import cell_len

    from hwlease.cli.views import tables
    from hwlease.cli.views.job_column import JobColumn

    def widest(heading: str, text_of: Callable[[HistoryEntry], str | None]) -> int:
        return max(len(heading), *(cell_len(text_of(job) or "") for job in entries))

    column = JobColumn(entries)
    layout = choose_layout(
        width,
        job_width=widest("job", lambda job: column.label(job) + _note(job)),
        figure_widths=(widest("time", _time), widest("energy", _energy)),
        exit_width=widest("exit", _outcome),
    )
    table = tables.table("id", "started", "job*", f"{layout.devices_heading}>", "time>", "energy>", "exit*")
    table.columns[-1].max_width = layout.exit_width
    for job in entries:
        tables.add_row(
            table,
            job.id and job.id[: layout.id_length],
            layout.started(job.start_time()),
            column.cell(column.label(job), note=_note(job)),
            f"{round(job.device_count, 2):g}",
            _time(job),
            _energy(job),
            tables.plain(_outcome(job), "" if job.succeeded else "red"),
        )
    return table


def _note(job: HistoryEntry) -> str:
    return " (nested)" if job.parent else ""


def _time(job: HistoryEntry) -> str | None:
    return None if job.is_lost or job.ended in NEVER_STARTED else format_duration(job.wall_s)


def _energy(job: HistoryEntry) -> str | None:
    """Return the job's own energy, after `>=` if it is incomplete and after `~` if it is an estimate."""
    if job.energy.lease_j is None:
        return None
    bound, estimate = ">=" if job.energy.is_lower_bound() else "", "~" if job.energy.is_estimate() else ""
    return f"{bound}{estimate}{format_joules(job.energy.lease_j)}"


def _outcome(job: HistoryEntry) -> str:
    ending = "given back" if job.succeeded and job.stopped_by else _ENDINGS.get(job.ended, "stopped")
    words = str(job.exit_code), ending, job.signal and signal_name(job.signal)
    # The user knows which jobs they stopped themselves. So say who stopped a job only if that was somebody
    # else, or if a reason was given.
    is_news = job.stopped_by and (job.stop_reason or job.stopped_by != user_name(os.geteuid()))
    outcome = " ".join(word for word in (*words, is_news and f"by {job.stopped_by}") if word)
    return f"{outcome}: {shortened(job.stop_reason, 60)}" if job.stop_reason else outcome


def _summary(totals: Totals) -> str:
    jobs = plural(totals.jobs, "job")
    if totals.failed:
        jobs += f" ({totals.failed} failed)"
    hours = f"{totals.device_hours:.2f}" if totals.device_hours >= 0.1 else f"{totals.device_hours:.4f}"
    usage = f"{hours} device-hours"
    if totals.untimed:
        usage = f"at least {usage} ({plural(totals.untimed, 'job')} lost)"
    return f"{jobs}, {usage}, {_total_energy(totals)}"


def _total_energy(totals: Totals) -> str:
    if totals.lease_j is None:
        return "no energy of their own measured"
    counts = {
        "not measured": totals.unmeasured,
        "incomplete": totals.incomplete,
        "estimated": totals.estimated,
    }
    notes = ", ".join(f"{plural(count, 'job')} {what}" for what, count in counts.items() if count)
    bound = "at least " if totals.unmeasured or totals.incomplete else ""
    figure = f"{bound}{'~' if totals.estimated else ''}{format_joules(totals.lease_j)} of their own"
    return f"{figure} ({notes})" if notes else figure
