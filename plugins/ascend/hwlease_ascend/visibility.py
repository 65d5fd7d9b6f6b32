"""Writes ASCEND_RT_VISIBLE_DEVICES for a job, and reads an inherited value as Huawei's runtime does.

The rules are those of `GetVisibleDevices` in src/runtime/core/src/runtime.cc, in hicann/runtime.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"


def variables(devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment variable that shows a job these chips and no others.

    The ids are sorted, because a value such as `1,0` hides every chip (agentscope-ai/Trinity-RFT#618).
    """
    return {VARIABLE: ",".join(sorted((device.visible_id for device in devices), key=int))}


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited variable selects, or None if it is unset.

    An invalid entry ends the list, and ids that are not in ascending order select no device at all.
    """
    if (mask := host.environ.get(VARIABLE)) is None:
        return None
    by_id = {int(device.visible_id): device for device in devices}
    ids: list[int] = []
    for entry in mask.split(",") if mask else ():
        if not re.fullmatch(r"[0-9]{1,9}", entry) or int(entry) not in by_id:
            host.warn(f"{VARIABLE} ends at {entry!r:.40}, which is not the logical id of a chip here")
            break
        if ids and int(entry) <= ids[-1]:
            host.warn(f"{VARIABLE}={mask!r:.80} hides every chip, since its ids do not ascend")
            return []
        ids.append(int(entry))
    return [by_id[logical] for logical in ids]
