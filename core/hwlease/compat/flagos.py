"""A drop-in for FlagOS's `device_manager.py` that takes a lease on each device that it hands out."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hwlease._base.environ import original_environ
from hwlease.compat.flagos_locks import LockFile
from hwlease.engine.pool import Hardware, Lease, Service, make_request
from hwlease.errors import UsageError
from hwlease.framework.devices import key_of
from hwlease.framework.inventory import FAULTY, Backend, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

logger = logging.getLogger(__name__)

GpuId = int | str
"""A device's entry in the vendor's variable: a number, or a UUID where the cuda plugin uses UUIDs."""


class _Vendor(NamedTuple):
    """One of FlagOS's device types, and the hwlease backend that serves it."""

    backend: str
    gems_names: tuple[str, ...]
    """The values of `GEMS_VENDOR` that select this type."""
    variable: str
    variable_selects_type: bool = False
    """Whether a value in `variable` is enough to select this type."""


# The keys are FlagOS's device types, in the order in which FlagOS looks for them.
_VENDORS = {
    "npu": _Vendor("ascend", ("ascend",), "ASCEND_RT_VISIBLE_DEVICES", variable_selects_type=True),
    "musa": _Vendor("musa", ("mthreads",), "MUSA_VISIBLE_DEVICES", variable_selects_type=True),
    "iluvatar": _Vendor("iluvatar", ("iluvatar",), "CUDA_VISIBLE_DEVICES"),
    "hygon": _Vendor("hygon", ("hygon",), "HIP_VISIBLE_DEVICES"),
    "muxi": _Vendor("metax", ("muxi", "metax"), "MACA_VISIBLE_DEVICES", variable_selects_type=True),
    "cuda": _Vendor("cuda", ("nvidia",), "CUDA_VISIBLE_DEVICES"),
}
_UNDETECTED = "undetected"
_HIDES_ALL = "-1"
"""A lease on another vendor's devices sets MUSA_VISIBLE_DEVICES to this value, to hide MUSA's devices.

So this value must not be taken as the user's choice of a device type.
"""

# FlagOS's module sets this variable on import, and programs that import torch afterwards may need it.
if any(map(os.environ.get, ("GEMS_VENDOR", "ASCEND_RT_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES"))):
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")


def detect_device_type() -> str:
    """Return FlagOS's name for this host's kind of device.

    Returns:
        `cuda`, `npu`, `musa`, `iluvatar`, `hygon` or `muxi`. `GEMS_VENDOR` or a vendor's own variable decides
            if it is set, and otherwise the hardware does. The answer is `cuda` if no device is found.
    """
    return _forced_type() or _found_type(Service(Hardware()))


def get_device_env_var() -> str:
    """Return the name of the variable that shows a job its devices, such as `CUDA_VISIBLE_DEVICES`."""
    return _VENDORS[detect_device_type()].variable


def _forced_type() -> str | None:
    """Return the device type that the environment selects, if any."""
    environ = original_environ()
    for kind, vendor in _VENDORS.items():
        if environ.get("GEMS_VENDOR", "").strip().lower() in vendor.gems_names:
            return kind
    for kind, vendor in _VENDORS.items():
        if vendor.variable_selects_type and environ.get(vendor.variable, "") not in ("", _HIDES_ALL):
            return kind
    return None


def _found_type(service: Service) -> str:
    """Return the first device type that has devices here, preferring types whose devices are not hidden."""
    detected_types = [
        kind for kind, vendor in _VENDORS.items() if vendor.backend in service.hardware.plugins.detected
    ]
    if detected_types in ([], ["cuda"]):
        return "cuda"
    inventory = service.inventory(ReadOptions())
    _log_faults(inventory)
    for devices in ([d for d in inventory.devices if d.state != "hidden"], inventory.devices):
        for kind in detected_types:
            if any(device.backend == _VENDORS[kind].backend for device in devices):
                return kind
    return "cuda"


def _log_faults(inventory: Inventory) -> None:
    for backend in inventory.backends:
        if backend.status in FAULTY:
            logger.warning("the %s backend failed: %s (see `hwlease doctor`)", backend.name, backend.detail)


class DeviceManager:
    """Hands out single devices by id.

    A device that it holds is not given to `hwlease run`, to another manager, or to FlagOS's own manager with
    the same `lock_dir`.

    Args:
        lock_dir: The folder of FlagOS's lock files. It is created if necessary.
        gpu_ids: The numbers or UUIDs to hand out, in order. The default is every healthy, visible device. An
            id given here is handed out even if no plugin detects such a device.

    Raises:
        UsageError: `lock_dir` cannot be created, or `gpu_ids` is not a list of numbers or UUIDs.
    """

    def __init__(self, lock_dir: str | os.PathLike[str], gpu_ids: Iterable[GpuId] | None = None) -> None:
        self.lock_dir = lock_dir
        self._folder = os.path.abspath(lock_dir)
        try:
            os.makedirs(self._folder, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make lock_dir {self._folder}: {error.strerror}") from None
        self._service = Service(Hardware())
        self.device_type = _forced_type() or _found_type(self._service)
        self._variable = _VENDORS[self.device_type].variable
        self._backend = (
            "sim" if self._service.hardware.plugins.simulated else _VENDORS[self.device_type].backend
        )
        self._held: dict[str, tuple[Lease, LockFile]] = {}

        inventory = self._read_inventory()
        _log_faults(inventory)
        known = self._by_id(self._service.mark_leased(inventory))
        usable = [
            self._id_of(device) for device in dict.fromkeys(known.values()) if not _why_unusable(device)
        ]
        # An id in `gpu_ids` is handed out even if no plugin detects its device. But if an id that was
        # discovered here is no longer detected later, its device has disappeared and must not be handed out.
        self._discovered_ids = set(usable if gpu_ids is None else ())
        self.gpu_ids: list[GpuId] = (
            [int(each) if each.isdecimal() else each for each in usable]
            if gpu_ids is None
            else _checked_ids(gpu_ids)
        )
        if gpu_ids is None and not usable:
            logger.warning("no usable %s device was found; see `hwlease doctor`", self._backend)
        for gpu_id in map(str, self.gpu_ids):
            if gpu_id in known and (reason := _why_unusable(known[gpu_id])):
                logger.warning("device %s will not be handed out: it is %s", gpu_id, reason)

    def acquire(self) -> GpuId | None:
        """Take the first free device, without waiting.

        Returns:
            The device's id, or None if no device is free.

        Raises:
            Error: The lock file cannot be written, or the lease store cannot be used.
        """
        for gpu_id, device, inventory in self._free_devices():
            if lease := self._try_lease(device, inventory):
                lock = self._lock_file(device)
                try:
                    if lock.take():
                        self._held[str(gpu_id)] = lease, lock
                        return gpu_id
                except BaseException:
                    lease.release()
                    raise
                lease.release()
                logger.warning("device %s is passed over, since %s is in the way", gpu_id, lock.path)
        return None

    def release(self, gpu_id: GpuId) -> None:
        """Release a device. Do nothing unless this manager, in this process, holds it."""
        if held := self._held.pop(str(gpu_id), None):
            lease, lock = held
            lock.release()
            lease.release()

    def release_all(self) -> None:
        """Release every device that this manager holds."""
        for gpu_id in list(self._held):
            self.release(gpu_id)

    def available_count(self) -> int:
        """Return how many of this manager's devices are free now."""
        return len({device.key for _, device, _ in self._free_devices()})

    def env(self, gpu_id: GpuId) -> dict[str, str]:
        """Return the variables to add to the environment of a child process that is to use a device.

        Args:
            gpu_id: An id that `acquire` returned.

        Raises:
            UsageError: This manager does not hold the device.
        """
        if not (held := self._held.get(str(gpu_id))):
            raise UsageError(f"this manager does not hold device {gpu_id!r}; pass an id that acquire() gave")
        lease, _ = held
        variables = lease.env
        return variables if variables.get(self._variable) else variables | {self._variable: str(gpu_id)}

    def _read_inventory(self) -> Inventory:
        return self._service.hardware.read(ReadOptions(), only=(self._backend,))

    def _id_of(self, device: Device) -> str:
        """Return a device's entry in the vendor's variable.

        The entry may differ from `visible_id`. If ROCR_VISIBLE_DEVICES is set, for example, Hygon's variable
        takes positions in that list.
        """
        return self._service.hardware.plugins.visible_env([device]).get(self._variable) or device.visible_id

    def _by_id(self, inventory: Inventory) -> dict[str, Device]:
        """Map each device's id, UUID and number to the device. A visible device wins over a hidden one."""
        devices = sorted(inventory.devices, key=lambda device: device.state == "hidden")
        known: dict[str, Device] = {}
        for device in devices:
            known.setdefault(self._id_of(device), device)
        for device in devices:
            for other_name in filter(None, (device.uuid, _number(device))):
                known.setdefault(other_name, device)
        return known

    def _free_devices(self) -> Iterator[tuple[GpuId, Device, Inventory]]:
        """Read the hardware, and yield each free id with its device and the inventory that was read."""
        candidates = [gpu_id for gpu_id in _checked_ids(self.gpu_ids) if str(gpu_id) not in self._held]
        if not candidates:
            return
        inventory = self._read_inventory()
        known = self._by_id(inventory)
        undetected = {
            gpu_id: self._undetected_device(gpu_id)
            for gpu_id in map(str, candidates)
            if gpu_id not in known and gpu_id not in self._discovered_ids
        }
        inventory = inventory.replace(
            devices=(*inventory.devices, *undetected.values()),
            backends=(Backend(name=self._backend, status="ok", detail="FlagOS's device manager"),),
        )
        marked = self._service.mark_leased(inventory).devices
        free = {device.key for device in marked if device.state == "free"}
        for gpu_id in candidates:
            device = known.get(str(gpu_id)) or undetected.get(str(gpu_id))
            if device and device.key in free and not self._lock_file(device).is_held():
                yield gpu_id, device, inventory

    def _undetected_device(self, gpu_id: str) -> Device:
        """Make up a device for an id that no plugin detects.

        A numeric id becomes the device's index. The claim on that index also keeps out a process whose plugin
        does detect the device.
        """
        index, uuid = (int(gpu_id), None) if gpu_id.isdecimal() else (0, gpu_id)
        device = Device(backend=self._backend, index=index, visible_id=gpu_id, name=_UNDETECTED, uuid=uuid)
        return device.replace(key=key_of(device))

    def _try_lease(self, device: Device, inventory: Inventory) -> Lease | None:
        """Try to lease a device from `inventory`. A new reading would lack the undetected devices."""
        return self._service.try_acquire(make_request(1), inventory.replace(devices=(device,)))

    def _lock_file(self, device: Device) -> LockFile:
        return LockFile(self._folder, _number(device) or device.visible_id)


def _number(device: Device) -> str | None:
    """Return the number by which FlagOS's own manager knows a device, or None if it has none."""
    if device.visible_id.isdecimal():
        return device.visible_id
    return str(device.index) if device.part is None and device.name != _UNDETECTED else None


def _why_unusable(device: Device) -> str | None:
    """Return why a device can never be handed out, or None if it can be."""
    if device.state == "hidden":
        return "outside the inherited mask or the enclosing lease"
    return f"unhealthy ({device.fault or 'no reason given'})" if device.healthy is False else None


def _checked_ids(gpu_ids: Iterable[GpuId]) -> list[GpuId]:
    listed = None if isinstance(gpu_ids, str | bytes) or not isinstance(gpu_ids, Iterable) else list(gpu_ids)
    pattern = r"0|[1-9][0-9]{0,8}|[A-Za-z]+-[A-Za-z0-9/-]{8,100}"
    if listed is None or not all(re.fullmatch(pattern, str(gpu_id)) for gpu_id in listed):
        raise UsageError(f"gpu_ids takes a list of numbers or UUIDs, such as [0, 1], not {gpu_ids!r:.80}")
    return listed
