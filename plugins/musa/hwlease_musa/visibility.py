"""Writes MUSA_VISIBLE_DEVICES for a job, and reads an inherited value.

The driver ignores a value that it cannot parse, such as `all`, and then shows every card
(MooreThreads/vllm-musa#105). hwlease therefore writes only integers.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host

VARIABLE = "MUSA_VISIBLE_DEVICES"
ORDER = "MUSA_DEVICE_ORDER"
PCI_ORDER = "PCI_BUS_ID"

NO_CARD = "-1"
"""This value is meant to hide every card, which is unverified.

An empty value is not used, because the driver might fail to parse it and show every card.
"""


def variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment variables that show a job these cards and no others.

    MUSA_DEVICE_ORDER is set so that the driver numbers the cards as mthreads-gmi does. This is unverified.
    """
    if not devices:
        return {VARIABLE: NO_CARD}
    return {VARIABLE: ",".join(device.visible_id for device in devices), ORDER: PCI_ORDER}


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited variable selects, or None if it sets no limit.

    It sets no limit if it is unset or is a word such as `all`. An entry that names no card ends the list.
    """
    from hwlease.toolkit import pick

    addresses = [device.pci for device in devices if device.pci]
    if addresses != sorted(addresses):
        host.warn("the cards are not numbered in PCI order, so check that a job gets the card that it leased")
    mask = host.environ.get(VARIABLE, "all").strip().lower().replace("gpu-", "")
    if mask == "all":
        return None
    if not re.match(r"$|-?\d|[0-9a-f]{8}", mask):
        host.warn(f"{VARIABLE}={host.environ[VARIABLE]!r:.80} is no list of cards, so it sets no limit")
        return None
    picked = pick(devices, mask)
    if mask not in ("", NO_CARD) and len(picked) < len(entries := mask.rstrip(",").split(",")):
        host.warn(f"{VARIABLE} ends at {entries[len(picked)]!r:.60}, which names no further card")
    if picked and len({device.name for device in devices}) > 1 and host.environ.get(ORDER) != PCI_ORDER:
        host.warn(f"{VARIABLE} is read in PCI order; these cards differ, so set {ORDER}={PCI_ORDER} with it")
    return picked
