"""Parses the table that `mthreads-gmi` prints without arguments, which has processes but no UUIDs or power.

It is known from recorded output of versions 1.14, 2.0 and 2.4.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, DriverError, toolkit
from hwlease_musa import TOOL, cards

_STARTS_WITH_INDEX = re.compile(r"\d+(?![^\s|])")
_PROCESS = re.compile(r"\d+\s+\d+\s")


def parse_table(text: str) -> list[Device]:
    """Return the cards in the plain table, or [] if the text holds no table.

    A card takes two lines in version 1.8 (MooreThreads/torch_musa#78) and three in later versions. Raise
    `DriverError` if the table is cut off or not understood.
    """
    upper, _, lower = text.partition("Processes:")
    rows: list[list[list[str]]] = []
    for line in _complete_lines(upper):
        if "|" in line and _STARTS_WITH_INDEX.match(line):
            rows.append([toolkit.cells(line)])
        elif "|" in line and rows:
            rows[-1].append(toolkit.cells(line))
        elif "|" in line and toolkit.pci_address(line):
            raise DriverError(f"has a row that is not understood, {line!r:.120}")
    processes = _processes(lower)
    found = [_card(lines, processes) for lines in rows]
    if unknown_indices := processes.keys() - {device.index for device in found}:
        raise DriverError(f"lists processes on card {min(unknown_indices)}, but not the card")
    version = re.search(r"Driver\s+Version:[ \t]*(\S+)", upper)
    labels = toolkit.labels(driver_version=version[1] if version else None)
    return [card.replace(labels=labels) for card in found]


def process_fault(text: str) -> str | None:
    """Return why the table's list of processes may be incomplete, or None if the list is complete."""
    lower = text.partition("Processes:")[2]
    is_whole = "No running" in lower or any(_PROCESS.match(line.strip()) for line in lower.splitlines())
    return toolkit.process_error(text) or (None if is_whole else f"`{TOOL}` ends before its processes")


def _complete_lines(text: str) -> list[str]:
    """Return the lines above the table's last border. Raise `DriverError` if the table is cut off."""
    closed, unclosed = toolkit.blocks(text)
    # The tool may print warnings after the last border. Only a line there that looks like a row, or like the
    # start of one, means that the output was cut off.
    truncated = [line for line in unclosed if _PROCESS.match(line) or ("|" in line and _starts_a_card(line))]
    if not text.endswith("\n"):
        truncated += filter(_STARTS_WITH_INDEX.match, unclosed[-1:])
    if truncated:
        raise DriverError(f"is cut off at {truncated[-1]!r:.120}")
    return [line for block in closed for line in block]


def _starts_a_card(line: str) -> bool:
    return bool(_STARTS_WITH_INDEX.match(line) or toolkit.pci_address(line))


def _card(lines: Sequence[list[str]], processes: dict[int, list[toolkit.Process]]) -> Device:
    """Return the card that these lines of cells describe.

    The columns differ between versions of the tool, so each value is found by its unit (%, MiB or C).
    """
    index, _, name = lines[0][0].partition(" ")
    first, rest = " ".join(lines[0][1:]), " ".join(cell for line in lines[1:] for cell in line)
    if len(lines[0]) < 3 or not rest or toolkit.pci_address(rest):
        raise DriverError(f"has rows that are not understood, {' | '.join(lines[0])!r:.120}")
    used_mib, total_mib = toolkit.used_and_total_mib(first)
    card = cards.make_device(
        int(index),
        name,
        errors=toolkit.errors_in(f"{first} {rest}"),
        pci=toolkit.pci_address(first),
        memory_used_mib=used_mib,
        memory_total_mib=total_mib,
        utilization=toolkit.percent(first),
        temperature_c=toolkit.number_before("C", rest),
    )
    return toolkit.with_processes(card, processes.get(card.index, ()))


def _processes(text: str) -> dict[int, list[toolkit.Process]]:
    """Return the processes in the process table, by card index.

    No column says whether a process draws or computes, so each keeps its program's name, from which
    `with_processes` recognises desktop programs such as Xorg.
    """
    processes: dict[int, list[toolkit.Process]] = {}
    for line in filter(_STARTS_WITH_INDEX.match, _complete_lines(text)):
        words = line.split()
        if len(words) < 3 or not words[1].isdecimal():
            raise DriverError(f"has a process row that is not understood, {line!r:.120}")
        found = re.search(r"\s([\d.]+\s*[KMG]i?B)$", line)
        size = toolkit.mib(found[1]) if found else None
        processes.setdefault(int(words[0]), []).append(toolkit.Process(int(words[1]), size, words[2]))
    return processes
