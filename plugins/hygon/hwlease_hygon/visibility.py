"""Reads and writes the environment variables (masks) that limit which cards a job sees.

The runtime applies two masks in turn. ROCR_VISIBLE_DEVICES filters the host's cards and renumbers them from
0. HIP_VISIBLE_DEVICES then selects among those, or CUDA_VISIBLE_DEVICES does if the HIP variable is empty or
unset. These are the rules of AMD's runtime (ROCm/clr, rocclr/device/rocm/rocdevice.cpp, and
Parsl/parsl#3858). Hygon's runtime is derived from it, but the rules are unverified there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hwlease import Device, Host

MASKS = ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


def variables(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a job exactly these devices. A value of None unsets a variable."""
    environ = host.environ
    if not devices:
        # An empty ROCR_VISIBLE_DEVICES hides every card, but an empty HIP_VISIBLE_DEVICES hides none
        # (ROCm/legacy-rocm-build#1170).
        return {ROCR: "", HIP: "-1", **({CUDA: ""} if CUDA in environ else {})}
    job_env: dict[str, str | None] = {HIP: ",".join(device.visible_id for device in devices)}
    if ROCR in environ:
        # Keep the inherited ROCR_VISIBLE_DEVICES if it names all the devices, because it also restricts
        # programs that do not use HIP. HIP_VISIBLE_DEVICES must then hold positions in that list.
        positions = _positions_in_mask(environ[ROCR], devices)
        job_env |= {ROCR: environ[ROCR], HIP: ",".join(positions)} if positions else {ROCR: None}
    if CUDA in environ:
        from hwlease.toolkit import has_nvidia

        # The runtime now ignores CUDA_VISIBLE_DEVICES, but Hygon's vLLM plugin still reads it
        # (vllm_hcu/platforms/hcu.py), so it must agree. Beside NVIDIA's cards, indices would show those too.
        job_env[CUDA] = "" if has_nvidia(host) else job_env[HIP]
    return job_env


def inherited(environ: Mapping[str, str], devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited masks allow, in their order, or None if there is no mask."""
    hip_mask = environ.get(HIP) or environ.get(CUDA)
    if ROCR not in environ and not hip_mask:
        return None
    from hwlease.toolkit import pick

    if ROCR not in environ:
        return pick(devices, hip_mask or "")
    rocr_devices = pick(devices, environ[ROCR])

    def is_named(device: Device, entry: str) -> bool:
        return entry == str(rocr_devices.index(device)) if entry.isdigit() else bool(pick([device], entry))

    return pick(rocr_devices, hip_mask, is_named) if hip_mask else rocr_devices


def _positions_in_mask(mask: str, devices: Sequence[Device]) -> list[str] | None:
    """Return each device's position in a mask, or None if the mask lacks one of the devices."""
    from hwlease.toolkit import pick

    entries = list(enumerate(mask.split(",")))
    found = [[str(position) for position, entry in entries if pick([device], entry)] for device in devices]
    return [positions[0] for positions in found] if all(found) else None
