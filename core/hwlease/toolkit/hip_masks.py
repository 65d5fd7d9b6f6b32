"""The variables (masks) that choose the cards for HIP, the runtime of AMD's and Hygon's cards.

The runtime applies two masks in turn. ROCR_VISIBLE_DEVICES filters the host's cards and renumbers them from
0. HIP_VISIBLE_DEVICES then selects among those, or CUDA_VISIBLE_DEVICES does if the HIP variable is empty or
unset. These are the rules of AMD's runtime (ROCm/clr, rocclr/device/rocm/rocdevice.cpp, and
Parsl/parsl#3858). Hygon's runtime is derived from it, but the rules are unverified there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hwlease.host import Host
from hwlease.records import Device
from hwlease.toolkit.masks import has_nvidia, pick

HIP_MASKS = ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
_OPENCL = "GPU_DEVICE_ORDINAL"


def hip_variables(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a HIP program exactly these devices, for `hwlease_visible_env`."""
    environ = host.environ
    if not devices:
        # An empty ROCR_VISIBLE_DEVICES hides every card, whereas in older releases an empty
        # HIP_VISIBLE_DEVICES hides none (ROCm/hip#3001). HIP_VISIBLE_DEVICES is also set to -1, because
        # PyTorch would otherwise count the empty ROCR_VISIBLE_DEVICES as one device.
        return {ROCR: "", HIP: "-1", **({CUDA: ""} if CUDA in environ else {})}
    job_env: dict[str, str | None] = {HIP: ",".join(device.visible_id for device in devices)}
    if ROCR in environ:
        # Keep the inherited ROCR_VISIBLE_DEVICES if it names all the leased devices, because it also
        # restricts programs that do not use HIP. HIP_VISIBLE_DEVICES then counts within that list: under
        # ROCR_VISIBLE_DEVICES=4,5, card 5 is HIP_VISIBLE_DEVICES=1.
        positions = _positions_in_mask(environ[ROCR], devices)
        job_env |= {ROCR: environ[ROCR], HIP: ",".join(positions)} if positions else {ROCR: None}
    if CUDA in environ:
        # The runtime ignores CUDA_VISIBLE_DEVICES once HIP_VISIBLE_DEVICES is set, but vLLM and Ray refuse to
        # start if the two differ. On a host that also has NVIDIA's cards, the same indices would show those
        # cards to the job, so there the variable is emptied.
        job_env[CUDA] = "" if has_nvidia(host) else job_env[HIP]
    if _OPENCL in environ:
        # OpenCL reads GPU_DEVICE_ORDINAL in place of HIP_VISIBLE_DEVICES. An inherited value, such as Slurm
        # sets, would show OpenCL other cards than the leased ones.
        job_env[_OPENCL] = job_env[HIP]
    return job_env


def hip_visible(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited masks allow, or None if there is no mask, for `hwlease_mask`."""
    environ = host.environ
    hip_mask = _second_mask(environ)
    if ROCR not in environ:
        return pick(devices, hip_mask) if hip_mask else None
    rocr_devices = pick(devices, environ[ROCR])

    def is_named(device: Device, entry: str) -> bool:
        return entry == str(rocr_devices.index(device)) if entry.isdigit() else bool(pick([device], entry))

    return pick(rocr_devices, hip_mask, is_named) if hip_mask else rocr_devices


def _second_mask(environ: Mapping[str, str]) -> str | None:
    """Return the mask that HIP applies after ROCR_VISIBLE_DEVICES, without the repeats that HIP skips."""
    mask = environ.get(HIP)
    # Unless its gres.conf names a vendor, Slurm sets ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES to the
    # same list. With both set to 1, the first leaves one card, and the second then asks for a card 1 that
    # does not exist. So an equal CUDA_VISIBLE_DEVICES is ignored.
    if not mask and environ.get(CUDA) != environ.get(ROCR):
        mask = environ.get(CUDA)
    # HIP does not read OpenCL's mask. But if that is the only mask, it still says which cards are allowed.
    if not mask and ROCR not in environ:
        mask = environ.get(_OPENCL)
    return mask and ",".join(dict.fromkeys(mask.split(",")))


def _positions_in_mask(mask: str, devices: Sequence[Device]) -> list[str] | None:
    """Return each device's position in a mask, or None if the mask lacks one of the devices."""
    entries = list(enumerate(mask.split(",")))
    found = [[str(position) for position, entry in entries if pick([device], entry)] for device in devices]
    return [positions[0] for positions in found] if all(found) else None
