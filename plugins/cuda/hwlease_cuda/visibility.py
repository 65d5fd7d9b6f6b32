"""Writes CUDA_VISIBLE_DEVICES for a job, and reads an inherited value as the CUDA driver does.

The syntax is in https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html
and the rules for MIG (Multi-Instance GPU) are in
https://docs.nvidia.com/datacenter/tesla/mig-user-guide/mig-device-names.html.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, Host

VARIABLE, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
FORBIDDEN = "this process may not open it"
"""This is the `fault` of a GPU that the device cgroup of this process denies access to.

NVML still counts such a GPU (nvml.h, `nvmlDeviceGetCount`), but CUDA does not. For example, a Slurm job that
is granted only /dev/nvidia1 gets CUDA_VISIBLE_DEVICES=0 (Slurm's gres.shtml).
"""

_UUID_PREFIXES = ("GPU-", "MIG-")
_MPS_FOLDER_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
_FIRST_DRIVER_WITH_SEVERAL_INSTANCES = 570


def variables(host: Host, devices: Sequence[Device]) -> dict[str, str]:
    """Return the environment variables that show a job these devices and no others."""
    if not devices:
        return {VARIABLE: ""}
    if len(devices) > 1 and any(device.memory_group for device in devices):
        _warn_of_mig_limits(host, devices)
    # By default CUDA gives index 0 to the fastest GPU, while NVML and nvidia-smi number GPUs by PCI address.
    # Without PCI_BUS_ID the job could run on another card (LostRuins/koboldcpp#1023).
    return {VARIABLE: ",".join(device.visible_id for device in devices), ORDER: "PCI_BUS_ID"}


def _warn_of_mig_limits(host: Host, devices: Sequence[Device]) -> None:
    """Warn if one CUDA process cannot use all of these devices, according to NVIDIA's MIG user guide."""
    gpu_instances = {device.memory_group for device in devices}
    version = re.search(r"\s(\d{3,})\.\d+", host.read("/proc/driver/nvidia/version") or "")
    if None in gpu_instances:
        limit = "a CUDA process that is shown a MIG instance may see no whole GPU"
    elif len(gpu_instances) < len(devices):
        limit = "a CUDA process sees only one compute instance of each MIG GPU instance"
    elif not version or int(version[1]) < _FIRST_DRIVER_WITH_SEVERAL_INSTANCES:
        limit = "a CUDA process sees only one MIG instance with drivers before 570"
    else:
        return
    host.warn(f"{limit}; lease one device, or give each process of the job one entry of {VARIABLE}")


def reason_for_uuids(host: Host) -> str | None:
    """Return the reason why this environment needs GPUs named by UUID, or None if indices will do.

    Indices are the default because vLLM fails on a UUID (vllm-project/vllm#41848). NVIDIA advises UUIDs under
    its Multi-Process Service (MPS):
    https://docs.nvidia.com/deploy/mps/latest/appendix-environment-variables.html
    """
    if host.environ.get("HWLEASE_CUDA_UUIDS", "0") not in ("", "0"):
        return "HWLEASE_CUDA_UUIDS is set"
    if host.environ.get(VARIABLE, "").strip().startswith(_UUID_PREFIXES):
        return f"the inherited {VARIABLE} holds UUIDs"
    if host.environ.get(_MPS_FOLDER_VARIABLE) or has_mps_daemon(host):
        return "MPS may renumber the GPUs for its clients"
    return None


def has_mps_daemon(host: Host) -> bool:
    """Return whether the control pipe of an MPS daemon is where a job with this environment looks for it."""
    return host.exists(f"{host.environ.get(_MPS_FOLDER_VARIABLE) or '/tmp/nvidia-mps'}/control")


def with_prefix(uuid: str) -> str:
    """Return a UUID as CUDA_VISIBLE_DEVICES spells it. A Jetson's driver leaves out `GPU-`."""
    return uuid if uuid.startswith(_UUID_PREFIXES) else f"GPU-{uuid}"


def parent_uuids(host: Host) -> dict[int, str]:
    """Create the map from index to UUID of the GPUs in MIG mode. Get it with `host.once(parent_uuids)`.

    A GPU in MIG mode is not itself listed as a device, but CUDA_VISIBLE_DEVICES may still name it by UUID.
    `conversion.to_devices` fills the map, and `inherited` reads it.
    """
    return {}


def inherited(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    """Return the devices that the inherited CUDA_VISIBLE_DEVICES selects, or None if it is unset.

    The list ends at an entry that is invalid or ambiguous, at a UUID after an index, and at an index after a
    UUID. A repeated entry, as in `0,0`, selects no device at all. NVIDIA documents only the rule for an
    invalid index. The others come from PyTorch (torch/cuda/__init__.py) and XuehaiPan/nvitop
    (nvitop/api/device.py), which imitate the driver.
    """
    if (mask := host.environ.get(VARIABLE)) is None:
        return None
    by_uuid = mask.strip().startswith(_UUID_PREFIXES)
    visible: list[Device] = []
    for entry in map(str.strip, mask.split(",")):
        named = _by_uuid(host, devices, entry) if by_uuid else _by_index(devices, entry)
        if not named:
            break
        if any(device in visible for device in named):
            return []
        visible += named
    if not by_uuid and 0 < len(visible) < len(devices):
        _warn_of_ambiguous_indices(host, devices)
    return visible


def _by_index(devices: Sequence[Device], entry: str) -> list[Device]:
    """Return the GPU that an index selects, or all its instances if it is in MIG mode.

    Text after the digits is ignored, so `1gpu2` means 1, as it does in PyTorch's parser.
    """
    counted = sorted({device.index for device in devices if device.fault != FORBIDDEN})
    digits = re.match(r"\+?0*([0-9]{1,9})", entry)
    if not digits or int(digits[1]) >= len(counted):
        return []
    return [device for device in devices if device.index == counted[int(digits[1])]]


def _by_uuid(host: Host, devices: Sequence[Device], entry: str) -> list[Device]:
    """Return the devices that a UUID or a unique prefix of one selects, or [] if it matches none."""
    if not entry.startswith(_UUID_PREFIXES):
        return []
    parents = host.once(parent_uuids)
    if entry.startswith("MIG-") and not entry.startswith("MIG-GPU-"):
        found = [device for device in devices if _has_prefix(device.uuid, entry)]
        return found if len(found) == 1 else []
    # Before driver 470, an instance was named MIG-GPU-<UUID of its GPU>/<GPU instance>/<compute instance>
    # (NVIDIA's MIG user guide).
    gpu, *part = entry.removeprefix("MIG-").split("/")
    found = [device for device in devices if _has_prefix(parents.get(device.index, device.uuid), gpu)]
    if len({device.index for device in found}) != 1:
        return []
    return found if entry == gpu else [device for device in found if device.part == ".".join(part)]


def _has_prefix(uuid: str | None, prefix: str) -> bool:
    return uuid is not None and with_prefix(uuid).lower().startswith(prefix.lower())


def mark_unknown_order(host: Host, devices: list[Device]) -> list[Device]:
    """Return the devices, with `is_order_known` false if CUDA may order them differently from hwlease."""
    mask = host.environ.get(VARIABLE)
    if len(devices) < 2 or (mask or "").strip().startswith(_UUID_PREFIXES):
        return devices
    counted = [device for device in devices if device.fault != FORBIDDEN or mask is None]
    # CUDA gives no number to a GPU that it cannot open, and may give none to a MIG instance.
    may_skip = any(device.fault == FORBIDDEN or device.uuid is None or device.part for device in counted)
    is_mixed = len({device.name for device in counted}) > 1
    if may_skip or (is_mixed and host.environ.get(ORDER) != "PCI_BUS_ID"):
        return [device.replace(is_order_known=False) for device in devices]
    return devices


def _warn_of_ambiguous_indices(host: Host, devices: Sequence[Device]) -> None:
    """Warn if CUDA may number the GPUs differently from nvidia-smi, whose numbers hwlease uses."""
    counted = [device for device in devices if device.fault != FORBIDDEN]
    models = {device.name.partition(" MIG ")[0] for device in counted}
    if any(device.uuid is None and not device.part for device in counted):
        problem, fix = "CUDA may skip a GPU that does not answer", "use UUIDs"
    elif len(models) > 1 and host.environ.get(ORDER) != "PCI_BUS_ID":
        problem, fix = "CUDA puts the fastest of mixed models first", f"set {ORDER}=PCI_BUS_ID or use UUIDs"
    else:
        return
    host.warn(f"the indices in {VARIABLE} are read as nvidia-smi's, but {problem}; {fix}")
