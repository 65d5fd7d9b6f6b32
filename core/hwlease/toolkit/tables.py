"""Parsing tables that are drawn with `|`, `+`, `-` and `=`.

Column widths change between a tool's releases, so nothing here depends on a character's position.
"""

from __future__ import annotations

import re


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
