"""Finds the processes that hold memory on a card, from the statistics that the drivers put in /proc.

Only root can read the statistics of other users' processes. Their keys are documented in the kernel's
gpu/drm-usage-stats.rst.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hwlease import Host, toolkit

# The xe driver calls a card's memory vram0, and the i915 driver calls it local0. A size without a unit is in
# bytes.
_CARD_MEMORY = re.compile(r"^drm-total-(?:vram|local)\d+:\s*(\d+(?: [KMG]iB)?)$", re.M)


def by_address(host: Host) -> dict[str, list[toolkit.Process]]:
    """Return the processes on each card, by the card's PCI address."""
    found: dict[str, list[toolkit.Process]] = {}
    # `host.read` is not used, because `hwlease doctor --record` saves whatever it reads, which would include
    # the details of every process.
    proc = host.path("/proc")
    for pid in filter(str.isdecimal, _names_in(proc)):
        # Duplicated file descriptors have the same client id, and each shows all of that client's memory.
        # Keying by the id counts the memory once.
        clients = {(pci, client): mib for pci, client, mib in _clients(f"{proc}/{pid}")}
        for pci in {pci for pci, _ in clients}:
            total_mib = sum(mib for (address, _), mib in clients.items() if address == pci)
            name = _text(f"{proc}/{pid}/comm").strip()
            found.setdefault(pci, []).append(toolkit.Process(int(pid), total_mib, name))
    return found


def _clients(process: str) -> Iterator[tuple[str, str, int]]:
    """Yield the PCI address, the driver's client id and the MiB for each /dev/dri node a process has open."""
    for fd in _names_in(f"{process}/fd"):
        with suppress(OSError):
            if not os.readlink(f"{process}/fd/{fd}").startswith("/dev/dri/"):
                continue
            text = _text(f"{process}/fdinfo/{fd}")
            fields = dict(re.findall(r"^drm-(pdev|client-id):\s*(\S+)", text, re.M))
            if "pdev" in fields:
                mib = sum(toolkit.mib(size, "B") or 0 for size in _CARD_MEMORY.findall(text))
                yield fields["pdev"], fields.get("client-id", fd), mib


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
