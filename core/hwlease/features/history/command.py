"""List your finished jobs, with their device-hours and energy."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime

from hwlease._base.messages import plural, say
from hwlease.engine.pool import add_lost_jobs_to_history, history_path
from hwlease.errors import UsageError
from hwlease.features.history import output
from hwlease.features.history.filters import Filters
from hwlease.features.history.store import Block, History

EXAMPLE = """\
hwlease history --since 7d --failed
hwlease history --name 'sweep*' --csv > sweep.csv"""

TABLE_ROWS = 50
_MOST_LINE_NUMBERS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `hwlease history`."""
    add = parser.add_argument
    add(
        "--since",
        type=_parse_since,
        metavar="T|DATE",
        help="ended in the last T (12h, 7d), or since yesterday, 09:30 or 2026-01-05",
    )
    add("--name", metavar="S", help="with this name; * and ? are wildcards")
    add("--failed", action="store_true", help="that were stopped, or whose exit status was not 0")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--all", action="store_true", help=f"draw every job, not only the last {TABLE_ROWS}")
    form("--json", action="store_true", help="print every job's report, and the totals")
    form("--csv", action="store_true", help="print a row for every job")


def _parse_since(text: str) -> float:
    from hwlease._base.typed_times import parse_since

    try:
        return parse_since(text, datetime.now())
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def execute(args: argparse.Namespace) -> int:
    """Print the jobs that match the filters, as a table, JSON or CSV."""
    add_lost_jobs_to_history(os.environ)
    if path := history_path(os.environ):
        with closing(History(path, os.environ)) as history:
            _print(history.find(Filters(args.since, args.name, args.failed)), args)
        _report_skipped_lines(history)
        return 0
    _print((), args)
    if os.environ.get("HWLEASE_HISTORY", "").lower() == "off":
        say("no history is kept, since HWLEASE_HISTORY is `off`")
    else:
        say("no history is kept, since this user has no home folder; set HOME or HWLEASE_HISTORY")
    return 0


def _print(blocks: Iterable[Block], args: argparse.Namespace) -> None:
    # A long history creates millions of objects, and none is in a reference cycle. The garbage collector's
    # searches for cycles would double a query's time.
    gc.disable()
    try:
        if args.json:
            output.print_json(blocks)
        elif args.csv:
            output.print_csv(blocks)
        else:
            output.print_table(blocks, None if args.all else TABLE_ROWS)
    finally:
        gc.enable()
    sys.stdout.flush()


def _report_skipped_lines(history: History) -> None:
    if damaged := history.damaged:
        numbers = ", ".join(map(str, damaged[:_MOST_LINE_NUMBERS]))
        if len(damaged) > _MOST_LINE_NUMBERS:
            numbers += ", …"
        say(f"skipped {plural(len(damaged), 'damaged line')} of {history.path}: {numbers}")
    if history.too_new:
        say(f"skipped {plural(history.too_new, 'job')} in a newer format; upgrade hwlease to read them")
