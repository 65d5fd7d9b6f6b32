"""The steps that `library` and `tool` share, so that both give the same records for the same card.

A card can be split in two ways: into slices, which MetaX calls sGPUs, or into the virtual functions (VFs) of
PCI virtualisation (SR-IOV).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hwlease import Device, Host, Sensor, toolkit

UNKNOWN_MODEL = "MetaX GPU"
VF_SUFFIX = " VF"
UNUSED_MIB = 896
"""The most memory that a card holds without any job. Recorded idle cards hold 618 to 860 MiB."""
SLICED = "in sGPU slicing mode"
VIRTUALISED = "split into virtual functions"
FIX = (
    "check that the metax module is loaded and that mx-smi lists the cards; "
    "a container needs /dev/mxcd and /dev/dri"
)

ProcessesByIndex = Mapping[int, Sequence[toolkit.Process]]
"""Maps a device's index to the processes that use the device."""


def complete_devices(host: Host, devices: Sequence[Device], processes: ProcessesByIndex) -> list[Device]:
    """Return the devices with their processes and nodes, and with split cards marked busy.

    A sliced card can look idle although a Kubernetes pod owns one of its slices (seen on C550 with mx-smi
    2.3.4).
    """
    updated = [
        device.replace(
            files=toolkit.drm_nodes(host, device.pci),
            busy_reason=device.busy_reason or _split_reason(host, device, devices),
        )
        for device in toolkit.without_repeated_uuids(devices)
    ]
    updated = [toolkit.with_processes(device, processes.get(device.index, ())) for device in updated]
    return toolkit.mark_unreadable(updated)


def board_sensors(
    devices: Sequence[Device], boards: Mapping[int, int | None], interval_s: float
) -> list[Sensor]:
    """Return a sampled sensor for each board that reports its power.

    The driver reports power by board, so the GPUs of a board share one sensor. `boards` maps a device's index
    to its board's number, and a device without one gets its own sensor. The first of a sensor's `devices` has
    a power reading, and is the one that `read_energy` reads.
    """
    by_board: dict[tuple[str, int], list[Device]] = {}
    for device in sorted(devices, key=lambda device: (device.power_w is None, device.index)):
        board = boards.get(device.index)
        by_board.setdefault(("gpu", device.index) if board is None else ("board", board), []).append(device)
    return [
        Sensor(
            id=f"metax:{first.index}",
            name=first.name,
            method="sampled",
            devices=[device.index for device in (first, *others)],
            interval_s=interval_s,
        )
        for first, *others in by_board.values()
        if first.power_w
    ]


def _split_reason(host: Host, card: Device, devices: Sequence[Device]) -> str | None:
    """Return `SLICED` or `VIRTUALISED` if the card is split, or else None."""
    if card.pci is None or card.name.endswith(VF_SUFFIX):
        return None
    folder = f"/sys/bus/pci/devices/{card.pci}"
    if host.find(f"{folder}/sgpu", r"sgpu\d+"):
        return SLICED
    bus = card.pci.rpartition(":")[0]
    has_listed_vf = any(
        other.name.endswith(VF_SUFFIX) and (other.pci or "").startswith(bus) for other in devices
    )
    return VIRTUALISED if has_listed_vf or host.read(f"{folder}/sriov_numvfs") not in (None, "0") else None
