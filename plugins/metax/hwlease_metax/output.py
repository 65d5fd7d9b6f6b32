"""Parsers for the output of `mx-smi` and `mx-smi -L`.

Without arguments, mx-smi prints up to three boxes: the cards, the slices of cards (sGPUs) and the processes.
The layouts follow recorded output of releases 2.1.6 to 3.100.0.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hwlease import Device, DriverError, toolkit
from hwlease_metax.cards import SLICED, UNKNOWN_MODEL, ProcessesByIndex

Row = list[str]

_LIST_ROW = re.compile(
    r"GPU#(?P<index>\d+) ?(?P<name>.*?) ?(?P<pci>\w+:\w\w:\w\w\.\w) (?P<state>.*?)"
    r"(?: ?\(UUID ?: ?(?P<uuid>[^()]*)\))?"
)


class Card(NamedTuple):
    """A device in the table, together with the number of its board."""

    device: Device
    board: int | None = None
    """This is None before mx-smi 2.2.9, whose table was the first to number the boards."""


class Table(NamedTuple):
    """The parsed output of `mx-smi` without arguments."""

    cards: list[Card]
    only_slices: bool
    """Whether the output has no box of cards, in which case `cards` holds the sGPU slices."""
    attached: int
    """The count in the "Attached GPUs" line, or 0 if that line is missing."""
    processes: ProcessesByIndex


class _Box(NamedTuple):
    """One bordered box of the output, with each line split into cells."""

    headings: list[Row]
    rows: list[Row]


def parse_table(text: str) -> Table | None:
    """Return the cards and their processes, or None if the output has neither cards nor slices.

    In a container that was given an sGPU slice, mx-smi 2.3.4 prints no box of cards, so the slices are
    returned as the devices. Raises `DriverError` if the output is truncated or a row cannot be parsed.
    """
    if card_box := _box(text, "Bus-id"):
        cards = list(_cards(card_box))
    elif slice_box := _box(text, "sGPU-Id"):
        cards = [Card(_slice(slice_box.headings[-1], row)) for row in slice_box.rows]
    else:
        return None
    attached = re.search(r"Attached\s+GPUs\s*:\s*(\d+)", text)
    if not cards:
        return None
    version = re.search(r"Driver\s+Version:\s*(\d[^\s|]*)", text)
    labels = toolkit.labels(driver_version=version[1] if version else None)
    cards = [card._replace(device=card.device.replace(labels=labels)) for card in cards]
    return Table(cards, not card_box, int(attached[1]) if attached else 0, parse_processes(text))


def parse_processes(text: str) -> ProcessesByIndex:
    """Return each card's processes. Raises `DriverError` if a process row cannot be parsed.

    A process on a slice counts for the slice's card: `4-s0` in the GPU column means slice 0 of card 4.
    """
    box = _box(text, "PID")
    found: dict[int, list[toolkit.Process]] = {}
    for row in box.rows if box else ():
        if cells := re.fullmatch(r"(\d+)(?:-\w+)? (\d+) (.* |)(\S+)", " ".join(row)):
            process = toolkit.Process(int(cells[2]), toolkit.mib(cells[4]), cells[3].strip())
            found.setdefault(int(cells[1]), []).append(process)
        elif row[0][:1].isdecimal():
            raise DriverError(f"has a process row that is not understood, {' | '.join(row)!r:.120}")
    return found


def process_fault(text: str) -> str | None:
    """Return why the output's list of processes may be incomplete, or None if the list is complete."""
    is_whole = re.search(r"no\s+process|End\s+of\s+Log", text, re.I) or parse_processes(text)
    return toolkit.process_error(text) or (
        None if is_whole else "the tool's output ends before its processes"
    )


def parse_list(text: str) -> list[Device]:
    """Return the devices in the output of `mx-smi -L`. Raises `DriverError` if it ends inside a row.

    Users report that an unusable card stays listed, but no such row has been recorded whole. So a row that
    begins with `GPU#` and does not fit the usual form gives an unhealthy device.
    """
    devices = []
    for raw in text.splitlines(keepends=True):
        line = " ".join(raw.split())
        found = _LIST_ROW.fullmatch(line)
        truncated = line and not raw.endswith("\n") and not (found and found["uuid"])
        if truncated and "GPU#".startswith(line[:4]):
            raise DriverError("is cut off inside a row")
        if not (number := re.match(r"GPU#(\d+)", line)):
            continue
        if found:
            uuid = found["uuid"] if re.fullmatch(r"[\w-]{12,}", found["uuid"] or "") else None
            name, pci = found["name"] or UNKNOWN_MODEL, toolkit.pci_address(found["pci"])
            devices.append(
                Device(index=int(number[1]), name=name, pci=pci, uuid=uuid, **_health(found["state"]))
            )
        else:
            pci = toolkit.pci_address(line)
            devices.append(
                Device(index=int(number[1]), name=UNKNOWN_MODEL, pci=pci, healthy=False, fault=line)
            )
    return devices


def _cards(box: _Box) -> Iterator[Card]:
    """Yield the cards in a box.

    Each card takes as many rows as the headings do. A row begins a card if its GPU column starts with an
    index, as opposed to a reading such as `33 C`.
    """
    headings = [row for row in box.headings if len(row) > 1]
    # From mx-smi 2.2.9 on, the first column is the board's and the second has the GPU's index. In older
    # releases the first column has the index.
    gpu_column = next((column for column, cell in enumerate(headings[0]) if cell.split()[:1] == ["GPU"]), 0)
    groups: list[list[Row]] = []
    for row in box.rows:
        if len(row) > gpu_column and re.match(r"\d+( (?!°?[CW]\b)|$)", row[gpu_column]):
            groups.append([row])
        elif groups and len(groups[-1]) < len(headings):
            groups[-1].append(row)
        else:
            raise DriverError(f"has a row that belongs to no card: {' | '.join(row)}")
    board, name = None, UNKNOWN_MODEL
    for rows in groups:
        # A GPU whose first cell is blank is taken to be on the previous GPU's board. This is unverified,
        # because no recording has two GPUs on one board.
        if label := re.fullmatch(r"(\d+) (.+?)(?: On| Off| N/A)?", rows[0][0]):
            board, name = int(label[1]) if gpu_column else None, label[2]
        elif rows[0][0]:
            board, name = None, UNKNOWN_MODEL
        yield Card(_device(int(rows[0][gpu_column].split()[0]), name, rows), board)


def _device(index: int, name: str, rows: Sequence[Row]) -> Device:
    """Return the device that a card's rows describe.

    Readings are found by their units because their columns move: mx-smi 2.2.9 swapped power and temperature.
    """
    first_row, other_rows = " | ".join(rows[0][1:]), " | ".join(cell for row in rows[1:] for cell in row)
    used, total = toolkit.used_and_total_mib(other_rows)
    state = rows[1][-1] if len(rows) > 1 and len(rows[1]) == len(rows[0]) else ""
    if unavailable := re.search(r"Not Available[^|]*", f"{first_row} | {other_rows}"):
        state = unavailable[0].strip()
    elif total is None and state in ("", "N/A"):
        state = f"cannot be read: {first_row} | {other_rows}"
    device = Device(
        index=index,
        name=name,
        pci=toolkit.pci_address(first_row),
        memory_total_mib=total,
        memory_used_mib=used,
        utilization=toolkit.percent(first_row),
        power_w=toolkit.watts(toolkit.number_before("W", other_rows)),
        temperature_c=toolkit.number_before("C", other_rows),
        busy_reason=SLICED if re.search(r"\bEnabled?$", first_row) else None,
        **_health(state),
    )
    return toolkit.with_errors(device, toolkit.errors_in(f"{first_row} | {other_rows}"))


def _slice(headings: Row, row: Row) -> Device:
    ids = dict(zip(headings[0].split(), row[0].split(), strict=False))
    if not ids.get("GPU", "").isdecimal():
        raise DriverError(f"has a slice on no GPU: {' | '.join(row)}")
    used, total = toolkit.used_and_total_mib(" | ".join(row))
    return Device(
        index=int(ids["GPU"]),
        name="MetaX sGPU",
        # Each container numbers its own card 0, so the index cannot tell two containers' slices apart. The
        # slice's minor number is used instead, because it is unique on the host.
        part=f"sgpu{ids['Minor']}" if "Minor" in ids else None,
        memory_total_mib=total,
        memory_used_mib=used,
        utilization=toolkit.percent(row[-1]),
    )


def _health(state: str) -> dict[str, Any]:
    """Return `healthy` and `fault` for the text in mx-smi's GPU-State column.

    `Available` means healthy, `N/A` or an empty cell means unknown, and any other text is a fault.
    """
    if state in ("", "N/A"):
        return {}
    return {"healthy": True} if state == "Available" else {"healthy": False, "fault": state}


def _box(text: str, heading: str) -> _Box | None:
    """Return the box that has this word in its headings, or None. Its rows end at the next box's title."""
    closed, rest = toolkit.blocks(text)
    box = None
    for block in (*closed, rest):
        rows = [toolkit.cells(line) for line in block if line.startswith("|")]
        if box is None:
            if block is not rest and any(heading in " ".join(row).split() for row in rows):
                box = _Box(headings=rows, rows=[])
        elif rows and len(rows[0]) == 1 and rows[0][0][:1].isalpha():
            break
        elif rows and block is rest:
            raise DriverError("is cut off inside a table")
        else:
            box.rows.extend(rows)
    return box
