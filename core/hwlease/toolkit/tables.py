"""Parsing tables that are drawn with `|`, `+`, `-` and `=`.

Column widths change between a tool's releases, so nothing here depends on a character's position.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

from hwlease.errors import DriverError


def is_border(line: str) -> bool:
    """Return whether a line is a horizontal border, such as `+-----+---+` or `|=====|`."""
    return re.fullmatch(r"\s*[+|]?[-=]{3}[-=+|\s]*", line) is not None


def cells(line: str) -> list[str]:
    """Return the cells of a table row, each stripped and with runs of white space reduced to one space."""
    return [" ".join(cell.split()) for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]


def blocks(text: str) -> tuple[list[list[str]], list[str]]:
    """Split a tool's output at its horizontal borders.

    Lines are stripped, and blank lines are dropped. A border that is cut off before its right corner counts
    as an ordinary line.

    Returns:
        The groups of lines that each end at a border, and the lines after the last border. A table row among
            those last lines means that the output was cut off.
    """
    closed: list[list[str]] = []
    current: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if not is_border(line) or (line[0] in "+|" and line[-1] not in "+|"):
            current.append(line)
        elif current:
            closed.append(current)
            current = []
    return closed, current


def row_blocks(text: str) -> list[list[str]]:
    """Return the groups of `|` rows between borders, for tables that end with a border such as `+---+`.

    Other lines, such as warnings, are left out. Raises `DriverError` if the output ends inside a table.
    """
    lines = [line for line in map(str.strip, text.splitlines()) if line.startswith(("|", "+-", "+="))]
    closed, rest = blocks("\n".join(lines))
    # A border that is cut off at the `+` between two columns still ends in `+`. It is recognised by being
    # clearly shorter than the border before it.
    widths = [len(line) for line in lines if is_border(line)][-2:]
    if rest or (lines and (not lines[-1].startswith("+-") or widths[-1] < 0.9 * widths[0])):
        raise DriverError("is cut off")
    return closed


def cells_by_heading(header: Sequence[str], rows: Sequence[str]) -> list[dict[str, str]]:
    """Return each device's cells by their headings, where a device takes as many rows as the header does.

    Raises `DriverError` if a device has fewer rows, or other numbers of cells, than the header.
    """
    headings, found = [cells(line) for line in header], []
    for start in range(0, len(rows), len(header)):
        values = [cells(line) for line in rows[start : start + len(header)]]
        if list(map(len, values)) != list(map(len, headings)):
            raise DriverError(f"has a row that does not fit its header, {' '.join(rows[start].split())!r}")
        found.append(dict(zip(chain(*headings), chain(*values), strict=True)))
    return found
