"""The tables and styles that the commands share. Text such as a job's name is never read as markup."""

from __future__ import annotations

import os
import sys
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hwlease._base.messages import printable
from hwlease.cli.views.job_column import Cell

STATE_STYLES = {
    "free": "green",
    "ok": "green",
    "leased": "cyan",
    "shared": "cyan",
    "busy": "yellow",
    "unhealthy": "red",
    "failed": "red",
    "timeout": "red",
    "hidden": "dim",
    "absent": "dim",
}
_PIPE_WIDTH = 1000


def console(file: IO[str] | None = None) -> Console:
    """Return a console on `file` or stdout. Unless COLUMNS is set, a pipe gets each row on one line."""
    # A terminal whose size is unknown reports 0, and rich would then print nothing.
    environ = dict(os.environ.items() - {("COLUMNS", "0"), ("LINES", "0")})
    has_width = (file or sys.stdout).isatty() or environ.get("COLUMNS", "").isdecimal()
    width = None if has_width else _PIPE_WIDTH
    return Console(file=file, markup=False, highlight=False, emoji=False, width=width, _environ=environ)


def plain(value: object, style: str = "") -> Text:
    """Return a value as text with its control characters escaped, or `-` for None. A `Text` is unchanged."""
    return value if isinstance(value, Text) else Text("-" if value is None else printable(str(value)), style)


def state(name: str) -> Text:
    """Return the name of a device's state or a backend's status, in its colour."""
    return Text(name, STATE_STYLES[name])


def table(*headings: str, title: str | None = None) -> Table:
    """Return an empty table. A heading that ends in `>` right-aligns its column, and `*` lets it wrap."""
    result = Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1)
    )
    result.title, result.title_justify, result.title_style = title, "left", "bold"
    for heading in headings:
        justify: Any = "right" if heading.endswith(">") else "left"
        result.add_column(heading.rstrip(">*"), justify=justify, no_wrap=heading[-1] != "*", overflow="fold")
    return result


def add_row(to: Table, *cells: object) -> None:
    """Add a row to a table. A cell that is not already a `Cell` or a `Text` goes through `plain`."""
    to.add_row(*(cell if isinstance(cell, Cell | Text) else plain(cell) for cell in cells))
