"""Parses the tables that `amd-smi` prints when it has no arguments, from ROCm 7 on.

Values are matched with their headings by their order, because columns come, go and change their width.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from hwlease import DriverError, toolkit

Row = dict[str, str]
"""The values of one GPU or process by their headings in lower case, such as `{"temp": "44 °C"}`."""

# This matches one value together with its unit, such as `44 °C`. The tool cuts each value to its column's
# width, so the unit may be incomplete or missing. The unit can be EB, because a negative size is printed as
# 16.0 EB (ROCm/TheRock#1878).
_VALUE = re.compile(r"\S+(?: (?:%|\W{0,2}C|W|[KMGTPE]?i?B|[KMGTPE]|[mµun]?s|u)(?!\S))?")


class Report(NamedTuple):
    """Everything that the tool has printed."""

    gpus: list[Row]
    processes: list[Row] | None
    """None if the table of processes is missing."""
    driver_version: str | None


def parse(text: str) -> Report | None:
    """Return the report, or None if the text has no GPU. Raises `DriverError` if it is incomplete."""
    # Warnings may come before, between and after the tables.
    lines = [line for line in map(str.strip, text.splitlines()) if line.startswith(("|", "+-"))]
    blocks, _ = toolkit.blocks("\n".join(lines))
    header = next((block for block in blocks if "BDF" in block[0].split()), None)
    if lines and not (lines[-1].startswith("+") and lines[-1].endswith("-+") and _is_closed(lines)):
        raise DriverError("is cut off")
    if not header:
        return None
    below = blocks[blocks.index(header) + 1 :]
    split = next((position for position, block in enumerate(below) if "Processes:" in block[0]), len(below))
    gpu_lines = [line for block in below[:split] for line in block]
    if len(gpu_lines) % len(header):
        raise DriverError("has a GPU with too few lines")
    gpus = [_gpu(header, gpu_lines[at : at + len(header)]) for at in range(0, len(gpu_lines), len(header))]
    version = re.search(r"amdgpu version:\s*(\d[\w.-]*)", text, re.I)
    return Report(gpus, _processes(below[split:]), version[1] if version else None) if gpus else None


def _is_closed(lines: Sequence[str]) -> bool:
    """Return whether the last line is a table's whole bottom border.

    In output that was cut off, the last line may instead be the top border of the next table, or a border
    that stops at the `+` between two columns.
    """
    return len(lines) > 1 and not lines[-2].startswith("+") and len(lines[-1]) >= len(lines[0])


def _gpu(header: Sequence[str], lines: Sequence[str]) -> Row:
    row: Row = {}
    for heading_line, line in zip(header, lines, strict=True):
        heading_cells, cells = toolkit.cells(heading_line), toolkit.cells(line)
        if len(heading_cells) != len(cells):
            raise DriverError(f"has a line that does not fit its headings ({line})")
        for heading_cell, cell in zip(heading_cells, cells, strict=True):
            row |= _match(heading_cell.lower().split(), cell)
    return row


def _match(headings: Sequence[str], cell: str) -> Row:
    """Return a cell's values by their headings. Only a name may be empty or have several words."""
    values = _VALUE.findall(cell)
    at = next((position for position, heading in enumerate(headings) if heading.endswith("name")), None)
    if at is not None and (words := len(values) - len(headings) + 1) >= 0:
        values[at : at + words] = [" ".join(values[at : at + words])]
    if len(values) != len(headings):
        raise DriverError(f"has values that do not fit their headings ({cell})")
    return dict(zip(headings, values, strict=True))


def _processes(blocks: Sequence[Sequence[str]]) -> list[Row] | None:
    if not blocks:
        return None
    # The headings are split at spaces, so first shorten the two that contain one: `Process Name`, and the
    # heading that ends in ` %`.
    headings = blocks[0][-1].strip("| ").lower().replace("process name", "name").replace(" %", "").split()
    # A program's name may contain `|`, so the lines are not split into cells at that character.
    lines = (" ".join(line[1:-1].split()) for block in blocks[1:] for line in block)
    return [_match(headings, line) for line in lines if line[:1].isdecimal()]
