"""Reading a trace, as hwlease wrote it or as a spreadsheet has saved it since."""

from __future__ import annotations

import csv
import math
import os
import re
from array import array
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TextIO

from hwlease import UsageError, toolkit
from hwlease_watch.trace_file import COLUMNS, NOT_IN_TOTAL

LARGEST_TRACE_MIB = 1024
MOST_PARTS = 256
_LONGEST_LINE = 4096
_LINES_BEFORE_HEADER = 20
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}\s*")


class Part(NamedTuple):
    """The readings of one device or sensor, in the order of their times. An unknown value is NaN."""

    name: str
    time_s: array[float]
    power_w: array[float]
    utilization: array[float]
    memory_mib: array[float]

    @property
    def in_total(self) -> bool:
        return not self.name.endswith(NOT_IN_TOTAL)


def read_trace(path: str) -> list[Part]:
    """Return the readings of each device and sensor in a trace, or raise `UsageError`.

    A last line that was cut off is left out.
    """
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            if os.fstat(file.fileno()).st_size > LARGEST_TRACE_MIB * 2**20:
                raise UsageError(
                    f"{path} is over {LARGEST_TRACE_MIB} MiB; plot a part of it, as cut by `head` or `awk`"
                )
            parts = _Reader(path, file).parts()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if not parts:
        raise UsageError(
            f"{path} has no readings; a job has none if it ends at once, or has no device or sensor"
        )
    return [_sorted_by_time(part) for part in parts]


def _sorted_by_time(part: Part) -> Part:
    times = part.time_s
    if all(map(float.__le__, times, times[1:])):
        return part
    order = sorted(range(len(times)), key=times.__getitem__)
    return Part(part.name, *(array("d", map(column.__getitem__, order)) for column in part[1:]))


class _Reader:
    """Parses one file. Its errors name the line."""

    def __init__(self, path: str, file: TextIO) -> None:
        self._path, self._file = path, file
        self._line_number, self._line_has_end = 0, True
        self._delimiter = ","
        self._parts: dict[str, Part] = {}

    def parts(self) -> list[Part]:
        lines = self._lines()
        pick = itemgetter(*self._find_columns(lines))
        try:
            for cells in csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True):
                try:
                    self._add(*pick(cells))
                except (IndexError, ValueError) as error:
                    self._reject(cells, error)
        except csv.Error as error:
            raise self._error(str(error)) from None
        return list(self._parts.values())

    def _lines(self) -> Iterator[str]:
        for line in iter(partial(self._file.readline, _LONGEST_LINE), ""):
            self._line_number += 1
            # After a power failure, a file may end in blocks of zeros.
            if text := line.rstrip("\0"):
                if len(text) == _LONGEST_LINE or "\0" in text:
                    raise self._error("this is not a trace, or not one in UTF-8; save it as CSV in UTF-8")
                self._line_has_end = text.endswith("\n")
                yield text

    def _find_columns(self, lines: Iterator[str]) -> list[int]:
        """Read up to the header, note its delimiter, and return the position of each of `COLUMNS`."""
        is_empty = True
        for _, line in zip(range(_LINES_BEFORE_HEADER), lines, strict=False):
            is_empty = is_empty and line.isspace()
            for delimiter in ",;\t":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                names = [re.sub(r"[\s-]", "_", cell.strip().lower()) for cell in cells]
                if set(names) >= set(COLUMNS):
                    self._delimiter = delimiter
                    return [names.index(name) for name in COLUMNS]
        problem = "is empty" if is_empty else f"has no header with the columns {','.join(COLUMNS)}"
        raise UsageError(f"{self._path} {problem}; `hwlease run --trace FILE` writes a trace")

    def _add(self, time: str, name: str, power: str, utilization: str, memory: str) -> None:
        time_s, power_w, percent, mib = map(self._number, (time, power, utilization, memory))
        if math.isnan(time_s) or not (name := name.strip()):
            raise ValueError("time_s or part is missing")
        if not memory.isdigit() and _THOUSANDS.fullmatch(memory):
            raise ValueError(f"{memory!r} MiB is ambiguous; write it without a thousands separator")
        if not (part := self._parts.get(name)):
            if len(self._parts) == MOST_PARTS:
                raise ValueError(f"a trace may have at most {MOST_PARTS} parts")
            part = self._parts[name] = Part(name, array("d"), array("d"), array("d"), array("d"))
        elif not self._line_has_end and _may_be_cut_short(memory, part.memory_mib[-1]):
            raise ValueError("the last figure is too short")
        part.time_s.append(time_s)
        part.power_w.append(power_w)
        part.utilization.append(percent)
        part.memory_mib.append(mib)

    def _number(self, cell: str) -> float:
        if not cell or cell.isspace():
            return math.nan
        try:
            # A spreadsheet that writes decimal commas separates its cells with semicolons.
            value = float(cell.replace(",", ".") if self._delimiter == ";" else cell)
        except ValueError:
            value = -1
        if value < 0 or value >= 1e15:
            raise ValueError(f"{cell!r:.40} is not a reading; write a plain number, or nothing if unknown")
        return value

    def _reject(self, cells: list[str], error: Exception) -> None:
        """Raise for a row that cannot be read, unless it is blank or a crash has cut it off."""
        if not "".join(cells).strip():
            return
        if self._line_has_end:
            raise self._error(str(error) if isinstance(error, ValueError) else "cells are missing; remove it")
        toolkit.say(f"{self._path} is cut off in line {self._line_number}, so that line is left out")

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self._path}, line {self._line_number}: {problem}")


def _may_be_cut_short(cell: str, earlier: float) -> bool:
    """Return whether the last cell of a file may have been cut off in the middle of its number.

    The sign is that it has fewer digits than `earlier`, the same device's previous value, as 305 has after
    30500.
    """
    return not math.isnan(earlier) and len(cell.strip()) < len(f"{earlier:.0f}")
