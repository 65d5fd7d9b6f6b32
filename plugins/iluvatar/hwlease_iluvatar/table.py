"""Parses the table that `ixsmi` prints when it is run without arguments. The table has no UUIDs.

The layout follows recorded output of releases 3.0 to 4.4. No recording has process rows, so their layout is
unverified.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from hwlease import Device, DriverError, toolkit
from hwlease_iluvatar import chips

Processes = list[toolkit.Process]


def parse_versions(text: str) -> tuple[str | None, str | None]:
    """Return the library's version and the driver's version from the banner, or None for both."""
    found = re.search(r"IX-ML:\s*(\d\S*)\s+Driver\s+Version:\s*(\d\S*)", text)
    return (found[1], found[2]) if found else (None, None)


def parse_devices(text: str) -> list[Device]:
    """Return the table's devices with their processes.

    Raises `DriverError` if the table is truncated, lists no device, or has a row that cannot be parsed.
    """
    header: list[str] = []
    device_rows: list[str] = []
    process_rows: list[str] = []
    section: list[str] = []
    for rows in toolkit.row_blocks(text):
        if not header and any("Bus-Id" in row for row in rows):
            header, section = rows, device_rows
        elif toolkit.cells(rows[0])[0].startswith("Processes"):
            section = process_rows
        else:
            section += rows
    if not device_rows:
        raise DriverError("lists no device")
    processes = _processes(process_rows)
    found = [_device(cells, processes) for cells in toolkit.cells_by_heading(header, device_rows)]
    version, fault = parse_versions(text)[1], toolkit.process_error(text)
    # From release 4 on, the table of processes has a row even if no process runs. If that row is missing, the
    # output was cut off at a border.
    if not process_rows and (toolkit.integer((version or "").partition(".")[0]) or 0) >= 4:
        fault = fault or "`ixsmi` ends before its processes"
    labels = toolkit.labels(driver_version=version)
    return [device.replace(labels=labels, pids_fault=fault) for device in found]


def _device(cells: dict[str, str], processes: dict[int, Processes]) -> Device:
    def column(title: str) -> str:
        """Return the cell whose heading contains `title`, or an empty string if there is none."""
        return next((cell for heading, cell in cells.items() if title in heading), "")

    if not (first := re.fullmatch(r"(\d+) ?(.*)", column("Name"))):
        raise DriverError(f"has a row that does not fit its header, {column('Name')!r}")
    used_mib, total_mib = toolkit.used_and_total_mib(column("Memory-Usage"))
    pci = toolkit.pci_address(column("Bus-Id"))
    fault = None
    if not pci or any("ERR" in cell for cell in cells.values()):
        fault = f"ixsmi cannot read it: {' | '.join(cells.values())}"
    elif "Prohibited" in column("Compute M."):
        fault = "its compute mode is Prohibited"
    return chips.make_device(
        index=int(first[1]),
        name=first[2],
        pci=pci,
        # The table imitates that of nvidia-smi, which prints an exclusive compute mode as "E. Process". No
        # recording confirms that ixsmi does the same.
        shareable=not re.search(r"E\. ?[PT]|Exclusive", column("Compute M.")),
        errors=toolkit.errors_in(" ".join(cells.values())),
        memory_total_mib=total_mib,
        memory_used_mib=used_mib,
        utilization=toolkit.percent(column("GPU-Util")),
        power_w=toolkit.number_before("W", column("Pwr")),
        temperature_c=toolkit.number_before("C", column("Temp")),
        processes=processes[int(first[1])],
        fault=fault,
    )


def _processes(rows: Sequence[str]) -> dict[int, Processes]:
    """Return the processes of each chip, by chip index.

    A process's name may contain spaces, digits or `|`. So the chip and the pid are matched at the start of
    the row, the memory at its end, and the name is whatever lies between.
    """
    processes: dict[int, Processes] = defaultdict(list)
    for row in rows:
        if found := re.fullmatch(r"\|\s*(\d+)\s+(\d+)\s(.*?)(?:\s(\d+)\s*(?:MiB)?)?\s*\|", row):
            processes[int(found[1])].append(
                toolkit.Process(int(found[2]), toolkit.integer(found[4]), found[3])
            )
        elif re.match(r"\|\s*\d", row):
            raise DriverError(f"has a process row that cannot be read, {' '.join(row.split())!r}")
    return processes
