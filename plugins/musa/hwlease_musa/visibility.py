"""Writes MUSA_VISIBLE_DEVICES for a job, and reads an inherited value.

The driver ignores a value that it cannot parse, such as `all`, and then shows every card
(MooreThreads/vllm-musa#105). hwlease therefore writes only integers.

Frameworks also read CUDA_VISIBLE_DEVICES: Moore Threads' package torchada 0.1.103 copies it to
MUSA_VISIBLE_DEVICES if the latter is unset. On a host that also has NVIDIA's cards, CUDA_VISIBLE_DEVICES is
meant for those cards, so this plugin neither reads nor sets it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host

VARIABLE = "MUSA_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
ORDER = "MUSA_DEVICE_ORDER"
PCI_ORDER = "PCI_BUS_ID"

NO_CARD = "-1"
"""This value is meant to hide every card, which is unverified.

An empty value is not used, because the driver might fail to parse it and show every card.
"""


def variables(host: Host, devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment variables that show a job these cards and no others.

    MUSA_DEVICE_ORDER is set so that the driver numbers the cards as mthreads-gmi does. This is unverified.
    """
    mask = ",".join(device.visible_id for device in devices)
    job_env = {VARIABLE: mask, ORDER: PCI_ORDER} if devices else {VARIABLE: NO_CARD}
    return job_env | {CUDA: mask} if _inherits_cuda_mask(host) else job_env


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited variable selects, or None if it sets no limit.

    It sets no limit if it is unset or is a word such as `all`. An entry that names no card ends the list.
    """
    from hwlease.toolkit import pick

    addresses = [device.pci for device in devices if device.pci]
    if addresses != sorted(addresses):
        host.warn("the cards are not numbered in PCI order, so check that a job gets the card that it leased")
    name = CUDA if VARIABLE not in host.environ and _inherits_cuda_mask(host) else VARIABLE
    mask = host.environ.get(name, "all").strip().lower().replace("gpu-", "")
    if mask == "all":
        return None
    if not re.match(r"$|-?\d|[0-9a-f]{8}", mask):
        host.warn(f"{name}={host.environ[name]!r:.80} is no list of cards, so it sets no limit")
        return None
    picked = pick(devices, mask)
    if mask not in ("", NO_CARD) and len(picked) < len(entries := mask.rstrip(",").split(",")):
        host.warn(f"{name} ends at {entries[len(picked)]!r:.60}, which names no further card")
    if picked and len({device.name for device in devices}) > 1 and host.environ.get(ORDER) != PCI_ORDER:
        host.warn(f"{name} is read in PCI order; these cards differ, so set {ORDER}={PCI_ORDER} with it")
    return picked


def _inherits_cuda_mask(host: Host) -> bool:
    if CUDA not in host.environ:
        return False
    from hwlease.toolkit import has_nvidia

    return not has_nvidia(host)
