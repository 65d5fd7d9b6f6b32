"""Parses the tables that `amd-smi` prints when it has no arguments, from ROCm 7 on.

Values are matched with their headings by their order, because columns come, go and change their width.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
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
    blocks = toolkit.row_blocks(text)
    header = next((block for block in blocks if "BDF" in block[0].split()), None)
    if not header:
        return None
    below = blocks[blocks.index(header) + 1 :]
    split = next((position for position, block in enumerate(below) if "Processes:" in block[0]), len(below))
    gpu_lines = [line for block in below[:split] for line in block]
    gpus = [_gpu(cells) for cells in toolkit.cells_by_heading(header, gpu_lines)]
    version = re.search(r"amdgpu version:\s*(\d[\w.-]*)", text, re.I)
    return Report(gpus, _processes(below[split:]), version[1] if version else None) if gpus else None


def _gpu(cells: Mapping[str, str]) -> Row:
    row: Row = {}
    for headings, cell in cells.items():
        row |= _match(headings.lower().split(), cell)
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
    if len(blocks) < 2:
        return None
    # The headings are split at spaces, so first shorten the two that contain one: `Process Name`, and the
    # heading that ends in ` %`.
    headings = blocks[0][-1].strip("| ").lower().replace("process name", "name").replace(" %", "").split()
    # A program's name may contain `|`, so the lines are not split into cells at that character.
    lines = (" ".join(line[1:-1].split()) for block in blocks[1:] for line in block)
    return [_match(headings, line) for line in lines if line[:1].isdecimal()]
