"""Parses the table that `cnmon` prints when it is run without arguments.

It has a banner, a header, as many rows for each chip as the header has, and then a box of processes. The
columns change between releases, so cells are found by their headings. Release 4.20 has no PCI addresses, and
none has UUIDs.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from hwlease import Device, DriverError, toolkit
from hwlease_cambricon import chips

Rows = Sequence[str]

NO_PROCESS_BOX = "`cnmon` ends before its processes"

# The first cell of a chip has its index, `/` or the number of a virtual function, its model and its firmware.
_IDENTITY = re.compile(
    r"(?P<index>\d+)(?: /| \d+\b| N/A)? ?(?P<name>.*?) ?(?:v(?P<firmware>\d+\.\d\S*)|N/A)?"
)
_SIZE = r"\d[\d.]* ?[KMGT]i?B"
# This matches the first word of the Mode or SR-IOV cell on a card that is not split into slices. The cell
# holds the slicing mode and then the compute mode. If the slicing mode is blank, the first word is a compute
# mode such as Default.
_NOT_SLICED = re.compile(r"(full|n/a|off|disabled?|/|0|default|exclusive|prohibited)?", re.I)


def parse_devices(text: str) -> list[Device]:
    """Return the table's devices with their processes.

    Raises `DriverError` if the table is cut off, lists no device, or has a row that does not fit its header.
    """
    blocks = toolkit.row_blocks(text)
    header_at = next((at for at, rows in enumerate(blocks) if re.match(r"\|\s*Card\b.*Name", rows[0])), None)
    if header_at is None:
        raise DriverError("prints no table of devices")
    header, *body = blocks[header_at:]
    processes_at = next((at for at, rows in enumerate(body) if "Processes" in rows[0]), len(body))
    # A box with a title of its own, such as one of slices, may come between the chips and the processes.
    chip_blocks = itertools.takewhile(lambda rows: not _is_title(rows[0]), body[:processes_at])
    if not (found := _devices(header, [row for rows in chip_blocks for row in rows])):
        raise DriverError("lists no device")

    processes, unreadable = _processes([row for rows in body[processes_at:] for row in rows])
    driver = re.search(r"Driver\s+v?(\d\S*)", text)
    labels = toolkit.labels(driver_version=driver[1] if driver else None)
    fault = NO_PROCESS_BOX if processes_at == len(body) else unreadable or toolkit.process_error(text)
    return [
        toolkit.with_processes(device, processes[device.index]).replace(
            labels={**labels, **device.labels}, pids_fault=fault
        )
        for device in found
    ]


def _is_title(row: str) -> bool:
    """Return whether a row is the title of a box: a single cell of a few words that report no error."""
    return bool(re.fullmatch(r"\|\s*[A-Za-z][A-Za-z -]{0,30}:?\s*\|", row)) and not toolkit.errors_in(row)


def _devices(header: Rows, rows: Rows) -> list[Device]:
    """Return one device for each index. Further entries with that index are the card's virtual functions.

    Each chip takes as many rows as the header does. A leading number cannot mark a chip's first row, because
    an MLU590's second row starts with a bare number too.
    """
    found: dict[int, Device] = {}
    for device in map(_device, toolkit.cells_by_heading(header, rows)):
        if card := found.get(device.index):
            device = card.replace(busy_reason=chips.sliced("cnmon lists its virtual functions"))
        found[device.index] = device
    return list(found.values())


def _device(entry: Mapping[str, str]) -> Device:
    # Cells are looked up by a whole word of their heading, so that `Memory-Usage` cannot match
    # `vMemory-Usage`. The latter is virtual memory, and shows 10240 MiB on an idle card.
    cells = defaultdict(str, {word: cell for heading, cell in entry.items() for word in heading.split()})
    if not (identity := _IDENTITY.fullmatch(cells["Card"])):
        raise DriverError(f"has a row that does not fit its header, {cells['Card']!r}")
    used_mib, total_mib = toolkit.used_and_total_mib(cells["Memory-Usage"])
    driver = re.search(r"\d+\.\d\S*", cells["Driver"])
    is_prohibited = "prohibit" in cells["Compute-Mode"].lower()
    slicing = (cells["Mode"] or cells["SR-IOV"]).partition(" ")[0]
    is_whole = _NOT_SLICED.fullmatch(slicing) or toolkit.errors_in(slicing)
    device = Device(
        index=int(identity["index"]),
        name=identity["name"] if identity["name"] not in ("", "N/A") else chips.UNKNOWN_MODEL,
        pci=toolkit.pci_address(cells["Bus-Id"]),
        labels=toolkit.labels(
            driver_version=driver[0] if driver else None, firmware_version=identity["firmware"]
        ),
        shareable="exclusive" not in cells["Compute-Mode"].lower(),
        memory_total_mib=total_mib,
        memory_used_mib=used_mib,
        utilization=toolkit.percent(cells["Util"]),
        power_w=toolkit.watts(toolkit.number_before("W", cells["Pwr:Usage/Cap"])),
        temperature_c=toolkit.number_before("C", cells["Temp"]),
        healthy=False if is_prohibited else None,
        fault=chips.PROHIBITED if is_prohibited else None,
        busy_reason=None if is_whole else chips.sliced(f"{slicing} mode" if cells["Mode"] else "SR-IOV"),
    )
    return toolkit.with_errors(device, toolkit.errors_in(" ".join(entry.values())))


def _processes(rows: Rows) -> tuple[dict[int, list[toolkit.Process]], str | None]:
    """Return each chip's processes by index, and why the list is incomplete if a row cannot be read.

    The command in a row may contain spaces, digits or `|`. So the card and the pid are matched from the start
    of the row, and the memory from its end.
    """
    headings = next((words for row in rows if "PID" in (words := row.strip("|").split())), ["Card", "PID"])
    between = r"\S+\s+" * (headings.index("PID") - 1)
    pattern = re.compile(rf"\|\s*(\d+)\s+{between}(\d+)(?:\s(.*?))??(?:\s({_SIZE}))?\s*\|")
    processes: dict[int, list[toolkit.Process]] = defaultdict(list)
    fault = None
    for row in rows:
        if found := pattern.fullmatch(row):
            processes[int(found[1])].append(toolkit.Process(int(found[2]), toolkit.mib(found[4])))
        elif re.match(r"\|\s*\d", row):
            fault = f"cnmon prints a process that cannot be read, {' '.join(row.split())!r}"
        elif toolkit.errors_in(row):
            fault = " ".join(row.strip("|").split())
    return processes, fault
