"""Reads and writes the environment variables (masks) that limit which cards a job sees.

MetaX's runtime reads MACA_VISIBLE_DEVICES, and frameworks read CUDA_VISIBLE_DEVICES. Both hold the host's
indices, so a job gets the same value in both. MetaX's vLLM does the same for its workers
(MetaX-MACA/vLLM-metax, maca_visible_device.py). The cards are also sold under the brand Mars, and users'
scripts for those set HPCC_VISIBLE_DEVICES instead. No document from MetaX confirms that variable.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host

MASKS = MACA, HPCC, CUDA = "MACA_VISIBLE_DEVICES", "HPCC_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


def variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the variables that show a job exactly these devices."""
    if not devices:
        # The cards are hidden with -1, because MetaX's PyTorch treats an empty MACA_VISIBLE_DEVICES as unset
        # (MetaX-MACA/mcPytorch, torch/cuda/__init__.py).
        return {MACA: "-1", HPCC: "-1", CUDA: ""}
    masks = dict.fromkeys(MASKS, ",".join(device.visible_id for device in devices))
    # By default the runtime numbers the fastest card first (MetaX's guide to MCCL environment variables). In
    # every recording, mx-smi numbers the cards in PCI order, so ask the runtime for that order.
    return masks | {"MACA_DEVICE_ORDER": "PCI_BUS_ID"}


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that every inherited mask allows, or None if there is no mask.

    The order is that of MACA_VISIBLE_DEVICES, if it is set. Warns if the masks differ or name sockets (`S0`).
    """
    masks = {name: host.environ[name] for name in MASKS if name in host.environ}
    masks = {name: mask for name, mask in masks.items() if mask or name == CUDA}
    if not masks:
        return None
    from hwlease.toolkit import pick

    for name, mask in masks.items():
        if re.search(r"(^|,)\s*S\d", mask):
            host.warn(f"{name} names sockets, whose cards hwlease cannot tell; list indices or UUIDs instead")
    first, *others = (pick(devices, mask) for mask in masks.values())
    if first and any(set(first) != set(other) for other in others):
        host.warn(f"{' and '.join(masks)} differ, so only the cards that they all name can be leased")
    return [device for device in first if all(device in other for other in others)]
