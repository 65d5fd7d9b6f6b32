"""List your finished jobs, with their device-hours and energy."""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import datetime
from fnmatch import fnmatchcase

from hwlease._base.messages import plural, printable, say
from hwlease._base.units import format_duration, format_joules, parse_duration
from hwlease.engine.pool import history_path
from hwlease.errors import UsageError
from hwlease.features.history.store import History, HistoryEntry
from hwlease.features.history.totals import Totals, UsageTotals

EXAMPLE = """\
hwlease history --since 7d --failed
hwlease history --name 'sweep*' --csv > sweep.csv"""

TABLE_ROWS = 50
_CSV_COLUMNS: dict[str, Callable[[HistoryEntry], object]] = {
    "id": lambda job: job.id,
    "name": lambda job: job.name,
    "parent": lambda job: job.parent,
    "host": lambda job: job.host,
    "started": lambda job: job.started.isoformat(),
    "wall_s": lambda job: job.wall_s,
    "exit_code": lambda job: job.exit_code,
    "ended": lambda job: job.ended,
    "devices": lambda job: " ".join(job.devices),
    "device_hours": lambda job: round(job.device_hours, 9),
    "lease_j": lambda job: job.lease_j,
    "command": lambda job: shlex.join(job.command),
}
# A spreadsheet runs a cell that begins with = + - or @ as a formula. Some do so for the full-width forms too.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_MOST_LINE_NUMBERS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `hwlease history`."""
    add = parser.add_argument
    add(
        "--since",
        type=_parse_since,
        metavar="T|DATE",
        help="ended in the last T (12h, 7d), or since 2026-01-05",
    )
    add("--name", metavar="S", help="with this name; * and ? are wildcards")
    add("--failed", action="store_true", help="that were stopped, or whose exit status was not 0")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--all", action="store_true", help=f"draw every job, not only the last {TABLE_ROWS}")
    form("--json", action="store_true", help="print every job's report, and the totals")
    form("--csv", action="store_true", help="print a row for every job")


def _parse_since(text: str) -> float:
    """Return the Unix time that a duration such as `7d`, or a date, stands for."""
    if re.fullmatch(r"\d{4,}(\.\d*)?", text.strip()):
        raise argparse.ArgumentTypeError(
            f"{text!r} could be seconds or a date; add a unit, as in 3600s, or dashes, as in 2026-01-05"
        )
    try:
        return time.time() - parse_duration(text)
    except UsageError:
        try:
            return datetime.fromisoformat(text.strip().replace("Z", "+00:00")).timestamp()
        except (ValueError, OverflowError):
            raise argparse.ArgumentTypeError(
                f"{text!r} is neither a duration nor a date; write 12h, 7d, 2026-01-05 or 2026-01-05T09:30"
            ) from None


def execute(args: argparse.Namespace) -> int:
    """Print the jobs that match the filters, as a table, JSON or CSV."""
    path = history_path(os.environ)
    history = History(path) if path else None
    jobs = (job for job in (history.jobs() if history else ()) if _matches_filters(job, args))
    if args.json:
        _print_json(jobs)
    elif args.csv:
        _print_csv(jobs)
    else:
        _print_table(jobs, None if args.all else TABLE_ROWS)
    sys.stdout.flush()
    if history:
        _report_skipped_lines(history)
    else:
        say("no history is kept, since HWLEASE_HISTORY is `off`")
    return 0


def _matches_filters(job: HistoryEntry, args: argparse.Namespace) -> bool:
    if args.name not in (None, job.name) and not (job.name and fnmatchcase(job.name, args.name)):
        return False
    if args.since is not None and job.started.timestamp() + job.wall_s < args.since:
        return False
    return not (args.failed and job.succeeded)


def _report_skipped_lines(history: History) -> None:
    if damaged := history.damaged:
        numbers = ", ".join(map(str, damaged[:_MOST_LINE_NUMBERS]))
        if len(damaged) > _MOST_LINE_NUMBERS:
            numbers += ", …"
        say(f"skipped {plural(len(damaged), 'damaged line')} of {history.path}: {numbers}")
    if history.too_new:
        say(f"skipped {plural(history.too_new, 'job')} in a newer format; upgrade hwlease to read them")


def _print_json(jobs: Iterable[HistoryEntry]) -> None:
    """Print one job at a time, so that a long history need not fit in memory."""
    usage = UsageTotals()
    print('{"schema": 1,\n "jobs": [', end="")
    for number, job in enumerate(jobs):
        usage.add(job)
        print("," if number else "", json.dumps(job.report), sep="\n  ", end="")
    print(f'],\n "totals": {json.dumps(usage.totals().to_dict())}}}')


def _print_csv(jobs: Iterable[HistoryEntry]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_CSV_COLUMNS)
    for job in jobs:
        writer.writerow(_csv_safe(cell_of(job)) for cell_of in _CSV_COLUMNS.values())


def _csv_safe(cell: object) -> object:
    """Escape control characters, and put an apostrophe before text that a spreadsheet would run."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


def _print_table(jobs: Iterable[HistoryEntry], most_rows: int | None) -> None:
    from hwlease.cli.views import tables
    from hwlease.cli.views.job_label import job_label

    usage, shown = UsageTotals(), deque[HistoryEntry](maxlen=most_rows)
    for job in jobs:
        usage.add(job)
        shown.append(job._replace(report={}))  # With --all, the full reports would fill the memory.
    console, totals = tables.console(), usage.totals()
    if not shown:
        console.print("No finished jobs.")
        return
    table = tables.table("id", "started", "job*", "devices>", "time>", "energy>", "exit")
    for job in shown:
        tables.add_row(
            table,
            job.id,
            f"{job.started.astimezone():%Y-%m-%d %H:%M}",
            job_label(job.name, job.command) + (" (nested)" if job.parent else ""),
            f"{round(job.device_count, 2):g}",
            format_duration(job.wall_s),
            None if job.lease_j is None else format_joules(job.lease_j),
            tables.plain(_outcome(job), "" if job.succeeded else "red"),
        )
    console.print(table, "", _summary(totals), sep="\n")
    if totals.jobs > len(shown):
        console.print(f"The table has the last {len(shown)}; --all draws every one.")


def _outcome(job: HistoryEntry) -> str:
    how = {"exit": "", "time_limit": " limit"}.get(job.ended, " stopped")
    return f"{job.exit_code}{how}"


def _summary(totals: Totals) -> str:
    jobs = plural(totals.jobs, "job")
    if totals.failed:
        jobs += f" ({totals.failed} failed)"
    hours = f"{totals.device_hours:.2f}" if totals.device_hours >= 0.1 else f"{totals.device_hours:.4f}"
    energy = "no energy of their own measured"
    if totals.lease_j is not None:
        energy = f"{format_joules(totals.lease_j)} of their own"
        if totals.unmeasured:
            energy += f" ({plural(totals.unmeasured, 'job')} not measured)"
    return f"{jobs}, {hours} device-hours, {energy}"
