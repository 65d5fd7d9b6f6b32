"""Reads and writes the environment variables (masks) that limit which MLUs a job sees.

The rules are those of torch_mlu (mlu/__init__.py), which says that it imitates Cambricon's runtime. Only the
first variable in `MASKS` that is set has any effect, even if it is empty.
"""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, Host

MASKS = CN, MLU, CUDA = "CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
_UUID_LENGTH = 36


def variables(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a job exactly these devices.

    CN_VISIBLE_DEVICES is set only if it was inherited, because it overrides MLU_VISIBLE_DEVICES. With it set,
    a job could not use MLU_VISIBLE_DEVICES to give each of its workers one device.
    """
    mask = ",".join(device.visible_id for device in devices)
    return {CN: None, MLU: mask, _deciding_variable(host) or MLU: mask}


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited mask selects, in its order, or None if there is no mask.

    A mask holds only indices or only whole UUIDs. The rest of a mask is ignored from the first entry that
    names no device, and a repeated entry hides every device.
    """
    if (name := _deciding_variable(host)) is None:
        return None
    mask = host.environ[name]
    if name == CN and host.environ.get(MLU, mask) != mask:
        host.warn(f"{CN} overrides {MLU}, which has another value")
    if "-" in mask and len(mask) >= _UUID_LENGTH:
        entries = mask.lower().split(",")
        known = {device.uuid.lower(): device for device in devices if device.uuid}
        hint = "write UUIDs in full, without MLU-" if known else "the driver gave no UUIDs, so list indices"
    else:
        entries = [_without_leading_zeros(entry.strip()) for entry in mask.split(",")]
        known = {device.visible_id: device for device in devices}
        hint = "list indices such as 0,1"

    picked: list[Device] = []
    for entry in entries:
        if entry not in known:
            if entry not in ("", "-1"):
                host.warn(f"{name} ends at {entry!r:.60}, which names no device; {hint}")
            break
        if known[entry] in picked:
            host.warn(f"{name} repeats {entry}, which hides every device")
            return []
        picked.append(known[entry])
    return picked


def _deciding_variable(host: Host) -> str | None:
    name = next((name for name in MASKS if name in host.environ), None)
    if name != CUDA:
        return name
    from hwlease.toolkit import has_nvidia

    # On a host that also has NVIDIA's cards, CUDA_VISIBLE_DEVICES is meant for those cards, so it is ignored
    # here. It cannot affect a job's MLUs, because the job's MLU_VISIBLE_DEVICES overrides it.
    return None if has_nvidia(host) else CUDA


def _without_leading_zeros(entry: str) -> str:
    return (entry.lstrip("0") or "0") if entry.isdecimal() else entry
