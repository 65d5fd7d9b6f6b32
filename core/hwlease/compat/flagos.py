"""A drop-in for FlagOS's `device_manager.py`, on real leases."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import attrs

from hwlease._base.environ import (
    original_environ,
)
from hwlease.compat.flagos_locks import LockFile
from hwlease.engine.pool import Hardware, Lease, Service, make_request
from hwlease.errors import UsageError
from hwlease.framework.devices import key_of
from hwlease.framework.inventory import FAULTY, Backend, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

logger = logging.getLogger(__name__)

GpuId = int | str
"""What the vendor's variable takes: a number, or a UUID where NVIDIA's numbers will not do."""


class _Vendor(NamedTuple):
    backend: str
    gems_names: tuple[str, ...]
    variable: str
    variable_is_proof: bool = False


_VENDORS = {  # by FlagOS's device type, in the order in which it looks for them
    "npu": _Vendor("ascend", ("ascend",), "ASCEND_RT_VISIBLE_DEVICES", variable_is_proof=True),
    "musa": _Vendor("musa", ("mthreads",), "MUSA_VISIBLE_DEVICES", variable_is_proof=True),
    "iluvatar": _Vendor("iluvatar", ("iluvatar",), "CUDA_VISIBLE_DEVICES"),
    "hygon": _Vendor("hygon", ("hygon",), "HIP_VISIBLE_DEVICES"),
    "muxi": _Vendor("metax", ("muxi", "metax"), "MACA_VISIBLE_DEVICES", variable_is_proof=True),
    "cuda": _Vendor("cuda", ("nvidia",), "CUDA_VISIBLE_DEVICES"),
}
_UNDETECTED = "undetected"
_HIDES_ALL = "-1"
"""What a lease on another vendor's cards puts in MUSA's variable."""

if any(map(os.environ.get, ("GEMS_VENDOR", "ASCEND_RT_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES"))):
    os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")


def detect_device_type() -> str:
    """`cuda`, `npu`, `musa`, `iluvatar`, `hygon` or `muxi`; `cuda` when nothing is found."""
    return _forced_type() or _found_type(Service(Hardware()))


def get_device_env_var() -> str:
    """The variable that shows a job its devices."""
    return _VENDORS[detect_device_type()].variable


def _forced_type() -> str | None:
    environ = original_environ()
    for kind, vendor in _VENDORS.items():
        if environ.get("GEMS_VENDOR", "").strip().lower() in vendor.gems_names:
            return kind
    for kind, vendor in _VENDORS.items():
        if vendor.variable_is_proof and environ.get(vendor.variable, "") not in ("", _HIDES_ALL):
            return kind
    return None


def _found_type(service: Service) -> str:
    suspects = [
        kind for kind, vendor in _VENDORS.items() if vendor.backend in service.hardware.plugins.detected
    ]
    if suspects in ([], ["cuda"]):
        return "cuda"
    inventory = service.inventory(ReadOptions())
    _log_faults(inventory)
    for devices in ([d for d in inventory.devices if d.state != "hidden"], inventory.devices):
        for kind in suspects:
            if any(device.backend == _VENDORS[kind].backend for device in devices):
                return kind
    return "cuda"


def _log_faults(inventory: Inventory) -> None:
    for backend in inventory.backends:
        if backend.status in FAULTY:
            logger.warning("the %s backend failed: %s (see `hwlease doctor`)", backend.name, backend.detail)


class DeviceManager:
    """Hands out single devices by id. It excludes `hwlease run`, other managers, and FlagOS's own."""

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

        inventory = self._scan()
        _log_faults(inventory)
        known = self._by_id(self._service.mark_leased(inventory))
        usable = [self._id_of(device) for device in dict.fromkeys(known.values()) if not _flaw(device)]
        self._untrusted = set(usable if gpu_ids is None else ())
        self.gpu_ids: list[GpuId] = (
            [int(each) if each.isdecimal() else each for each in usable]
            if gpu_ids is None
            else _checked(gpu_ids)
        )
        if gpu_ids is None and not usable:
            logger.warning("no usable %s device was found; see `hwlease doctor`", self._backend)
        for gpu_id in map(str, self.gpu_ids):
            if gpu_id in known and (flaw := _flaw(known[gpu_id])):
                logger.warning("device %s will not be handed out: it is %s", gpu_id, flaw)

    def acquire(self) -> GpuId | None:
        """The first free id, which is now held; or None. It never waits for a device."""
        for gpu_id, device, inventory in self._free():
            if lease := self._lease(device, inventory):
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
        """Does nothing unless this manager, in this process, holds the device."""
        if held := self._held.pop(str(gpu_id), None):
            lease, lock = held
            lock.give_up()
            lease.release()

    def release_all(self) -> None:
        for gpu_id in list(self._held):
            self.release(gpu_id)

    def available_count(self) -> int:
        return len({device.key for _, device, _ in self._free()})

    def env(self, gpu_id: GpuId) -> dict[str, str]:
        """The variables to add to the environment of a child that is to use this device."""
        if not (held := self._held.get(str(gpu_id))):
            raise UsageError(f"this manager does not hold device {gpu_id!r}; pass an id that acquire() gave")
        variables = held[0].env
        return variables if variables.get(self._variable) else variables | {self._variable: str(gpu_id)}

    def _scan(self) -> Inventory:
        return self._service.hardware.read(ReadOptions(), only=(self._backend,))

    def _id_of(self, device: Device) -> str:
        """Not always its `visible_id`: under ROCR_VISIBLE_DEVICES, Hygon's variable takes places in that."""
        return self._service.hardware.plugins.visible_env([device]).get(self._variable) or device.visible_id

    def _by_id(self, inventory: Inventory) -> dict[str, Device]:
        devices = sorted(inventory.devices, key=lambda device: device.state == "hidden")
        known: dict[str, Device] = {}
        for device in devices:
            known.setdefault(self._id_of(device), device)
        for device in devices:
            for other_name in filter(None, (device.uuid, _number(device))):
                known.setdefault(other_name, device)
        return known

    def _free(self) -> Iterator[tuple[GpuId, Device, Inventory]]:
        """The ids that nothing holds or uses, by one new look at the hardware."""
        wanted = [gpu_id for gpu_id in _checked(self.gpu_ids) if str(gpu_id) not in self._held]
        if not wanted:
            return
        inventory = self._scan()
        known = self._by_id(inventory)
        trusted = {
            gpu_id: self._undetected(gpu_id)
            for gpu_id in map(str, wanted)
            if gpu_id not in known and gpu_id not in self._untrusted
        }
        inventory = attrs.evolve(
            inventory,
            devices=(*inventory.devices, *trusted.values()),
            backends=(Backend(name=self._backend, status="ok", detail="FlagOS's device manager"),),
        )
        stated = self._service.mark_leased(inventory).devices
        free = {device.key for device in stated if device.state == "free"}
        for gpu_id in wanted:
            device = known.get(str(gpu_id)) or trusted.get(str(gpu_id))
            if device and device.key in free and not self._lock_file(device).is_held():
                yield gpu_id, device, inventory

    def _undetected(self, gpu_id: str) -> Device:
        """Claimed by its number, which also excludes a process that does detect it under that index."""
        index, uuid = (int(gpu_id), None) if gpu_id.isdecimal() else (0, gpu_id)
        device = Device(backend=self._backend, index=index, visible_id=gpu_id, name=_UNDETECTED, uuid=uuid)
        return attrs.evolve(device, key=key_of(device))

    def _lease(self, device: Device, inventory: Inventory) -> Lease | None:
        """Judged by the look that has just been taken, in which undetected devices exist too."""
        return self._service.try_acquire(make_request(1), attrs.evolve(inventory, devices=(device,)))

    def _lock_file(self, device: Device) -> LockFile:
        return LockFile(self._folder, _number(device) or device.visible_id)


def _number(device: Device) -> str | None:
    """What FlagOS's own manager calls the device, if it can name it at all."""
    if device.visible_id.isdecimal():
        return device.visible_id
    return str(device.index) if device.part is None and device.name != _UNDETECTED else None


def _flaw(device: Device) -> str | None:
    if device.state == "hidden":
        return "outside the inherited mask or the enclosing lease"
    return f"unhealthy ({device.fault or 'no reason given'})" if device.healthy is False else None


def _checked(gpu_ids: Iterable[GpuId]) -> list[GpuId]:
    listed = None if isinstance(gpu_ids, str | bytes) or not isinstance(gpu_ids, Iterable) else list(gpu_ids)
    pattern = r"0|[1-9][0-9]{0,8}|[A-Za-z]+-[A-Za-z0-9/-]{8,100}"
    if listed is None or not all(re.fullmatch(pattern, str(gpu_id)) for gpu_id in listed):
        raise UsageError(f"gpu_ids takes a list of numbers or UUIDs, such as [0, 1], not {gpu_ids!r:.80}")
    return listed
