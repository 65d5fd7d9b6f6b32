"""The names of AMD's GPUs, which the driver does not give, and the memory that each kind uses when idle."""

from __future__ import annotations

from hwlease import Host
from hwlease_amd import card
from hwlease_amd.topology import Node

WORKING_LOAD = 50
"""A load of this percentage or more is assumed to come from a job, and not from a graphical desktop."""
IDLE_MIB = 1024
INSTINCT_IDLE_MIB = 1088
"""The most memory that an Instinct may use and still count as idle.

If a card's processes cannot be listed, hwlease lowers the limit by 768 MiB. `IDLE_MIB` would then leave 256
MiB, but an idle MI300 or MI355 uses about 285 MiB.
"""
MI300A_ID = 0x74A0

_ID_LISTS = ("/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids")
# The Instincts are named here by PCI device id, because servers and containers often have no amdgpu.ids file,
# or one that is older than their cards.
_INSTINCTS = {
    0x738C: "MI100",
    0x7408: "MI250X",
    0x740C: "MI250X / MI250",
    0x740F: "MI210",
    MI300A_ID: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x74A9: "MI300X HF",
    0x74B5: "MI300X VF",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
    0x75B0: "MI350X VF",
    0x75B3: "MI355X VF",
}


def model_name(host: Host, node: Node) -> str:
    """Return the model name of a GPU's card.

    Different models must get different names, because hwlease puts only devices of one name in a lease.
    """
    device_id = node.properties.get("device_id", 0)
    if device_id in _INSTINCTS:
        return f"AMD Instinct {_INSTINCTS[device_id]}"
    # The RX 7900 XT and XTX, for example, have the same device id, and differ only in their PCI revision.
    revision = (host.read(card.path(node.pci, "revision")) or "").removeprefix("0x").upper()
    listed = host.once(_listed_names).get((f"{device_id:04X}", revision))
    if name := listed or host.read(card.path(node.pci, "product_name")):
        return name
    family = "Instinct" if node.is_instinct else "Radeon"
    ids = f"{device_id:04x}-{revision.lower()}".rstrip("-")
    return " ".join(filter(None, ("AMD", family, node.architecture, ids)))


def partition_name(model: str, mode: str | None) -> str:
    """Return a name that differs from the whole card's, so that no lease mixes partitions and whole cards."""
    return f"{model} {mode or 'partition'}"


def _listed_names(host: Host) -> dict[tuple[str, str], str]:
    """Return the names in libdrm's list by device id and revision, both in upper-case hexadecimal."""
    text = next(filter(None, map(host.read, _ID_LISTS)), "")
    rows = ([field.strip() for field in line.split(",", 2)] for line in text.splitlines())
    return {(row[0].upper(), row[1].upper()): row[2] for row in rows if len(row) == 3}
