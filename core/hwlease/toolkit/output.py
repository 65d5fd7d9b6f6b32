"""Printing tables that look like those of hwlease's own commands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hwlease.cli.views import tables


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with control characters escaped. A heading that ends in `>` aligns its column right."""
    table = tables.table(*(heading or " " for heading in headings))
    for row in rows:
        tables.add_row(table, *row)
    tables.console().print(table)


def bar(columns: int) -> str:
    """Return a bar of this length, in characters that stdout can show."""
    return ("#" if tables.console().options.ascii_only else "■") * columns
