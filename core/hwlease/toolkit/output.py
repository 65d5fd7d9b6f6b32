"""Printing tables that look like those of hwlease's own commands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from hwlease.cli.views import tables

_LONGEST_BAR = 30


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with control characters escaped. A heading that ends in `>` aligns its column right."""
    table = tables.table(*(heading or " " for heading in headings))
    for row in rows:
        tables.add_row(table, *row)
    tables.console().print(table)


def bar(fraction: float) -> str:
    """Return a bar of a bar chart, for a table's cell.

    A `fraction` of 1 gives the longest bar: 30 columns, or a quarter of the terminal's width if that is less.
    """
    console = tables.console()
    columns = math.ceil(fraction * min(_LONGEST_BAR, console.width // 4))
    return ("#" if console.options.ascii_only else "■") * columns
