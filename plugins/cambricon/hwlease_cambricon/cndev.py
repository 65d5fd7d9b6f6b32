"""A ctypes binding of libcndev, Cambricon's management library, which has no official Python binding.

It follows version 6 of the interface in Cambricon's header (Cambricon/mlu-exporter,
pkg/cndev/include/cndev.h, from April 2024 to September 2025). Most functions take the pointer to their result
first and the device after it, which is the reverse of NVIDIA's library.

Cambricon has added fields to several structures without raising the version, so their real sizes are unknown.
A structure here therefore ends at the last field that is used, and `Cndev.get` allocates spare room after it
for whatever else the library writes.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_double, c_int32, c_int64, c_uint16, c_uint32, c_uint64
from typing import Any

from hwlease import DriverError, Host, toolkit
from hwlease_cambricon import chips

API_VERSION = 6
TOO_SMALL, NOT_SUPPORTED, NO_PERMISSION, IN_TROUBLE = 9, 10, 13, 18
_STATUSES = {
    1: "no driver is loaded",
    2: "the driver is too old for this library",
    3: f"the library lacks version {API_VERSION} of its interface",
    4: "not initialised",
    5: "invalid argument",
    6: "invalid device",
    7: "unknown error",
    TOO_SMALL: "too little space",
    NOT_SUPPORTED: "not supported",
    12: "no usable device",
    NO_PERMISSION: "no permission",
    14: "not found",
    17: "timed out",
    IN_TROUBLE: "the device has a problem",
}
_ROOM_BYTES = 4096
_ENERGY_FIELD = 71
# A field's value has one of these types, which the header numbers from 0.
_VALUE_TYPES = (c_double, c_uint32, c_uint64, c_uint64, c_int32, c_int64, c_int64)
_VERSION = ("version", c_int32)


class Number(ctypes.Structure):
    """The result of each call that gives one number: the device count, a mode, the load or a PCIe path."""

    _fields_ = (_VERSION, ("value", c_int32))


class Uuid(ctypes.Structure):
    """The result of `cndevGetUUID`."""

    _fields_ = (_VERSION, ("uuid", c_char * 37))


class Serial(ctypes.Structure):
    """The result of `cndevGetCardSN`."""

    _fields_ = (_VERSION, ("card", c_uint64))


class Versions(ctypes.Structure):
    """The result of `cndevGetVersionInfo`."""

    _fields_ = (_VERSION, ("firmware", c_uint32 * 3), ("driver", c_uint32 * 3))


class Pci(ctypes.Structure):
    """The result of `cndevGetPCIeInfoV2`. `address` has the domain, bus, device and function."""

    _fields_ = (("ids", c_uint32 * 2), ("vendors", c_uint16 * 2), ("address", c_uint32 * 4))


class OldPci(ctypes.Structure):
    """The result of `cndevGetPCIeInfo`."""

    _fields_ = (_VERSION, *Pci._fields_)


class Memory(ctypes.Structure):
    """The result of `cndevGetMemoryUsageV2`, in MiB."""

    _fields_ = (("total", c_int64), ("used", c_int64))


class OldMemory(ctypes.Structure):
    """The result of `cndevGetMemoryUsage`."""

    _fields_ = (_VERSION, *Memory._fields_)


class Power(ctypes.Structure):
    """The result of `cndevGetDevicePowerInfo`, in whole watts."""

    _fields_ = (("usage", c_int32),)


class OldPower(ctypes.Structure):
    """The result of `cndevGetPowerInfo`."""

    _fields_ = (_VERSION, *Power._fields_)


class Temperature(ctypes.Structure):
    """The result of `cndevGetTemperatureInfo`, in degrees Celsius."""

    _fields_ = (_VERSION, ("board", c_int32), ("clusters_and_dies", c_int32 * 28), ("chip", c_int32))


class Health(ctypes.Structure):
    """The result of `cndevGetCardHealthState`."""

    _fields_ = (_VERSION, ("is_healthy", c_int32), ("is_device_good", c_int32), ("driver_state", c_int32))


class Ecc(ctypes.Structure):
    """The result of `cndevGetECCInfo`."""

    _fields_ = (_VERSION, ("other_counts", c_uint64 * 5), ("uncorrected", c_uint64))


class PortStatus(ctypes.Structure):
    """The result of `cndevGetMLULinkStatusV2`. A `mac_state` of 0 means that the link is down."""

    _fields_ = (("mac_state", c_int32),)


class FarEnd(ctypes.Structure):
    """The result of `cndevGetMLULinkRemoteInfo`."""

    _fields_ = (
        _VERSION,
        ("serials", c_uint64 * 2),
        ("slot_and_port", c_uint32 * 2),
        ("ip_address", c_char * 16),
        ("uuid", c_char * 37),
    )


class Process(ctypes.Structure):
    """A whole entry of the array that `cndevGetProcessInfo` fills."""

    _fields_ = (_VERSION, ("pid", c_uint32), ("physical_kib", c_uint64), ("virtual_kib", c_uint64))


class Field(ctypes.Structure):
    """A whole entry of the array that `cndevDeviceGetFieldValues` fills."""

    _fields_ = (
        ("id", c_int32),
        ("status", c_int32),
        ("value", c_uint64 * 1),
        ("value_type", c_int32),
        ("times", c_int64 * 2),
        ("scope", c_uint32),
    )


# This maps each function that is new in the libraries of 2025 to the result type and the name of the function
# that it replaced. The libraries of 2024 have only the old functions.
_PREDECESSORS: dict[str, tuple[Any, str]] = {
    "cndevGetPCIeInfoV2": (OldPci, "cndevGetPCIeInfo"),
    "cndevGetMemoryUsageV2": (OldMemory, "cndevGetMemoryUsage"),
    "cndevGetDevicePowerInfo": (OldPower, "cndevGetPowerInfo"),
}
# Without one of these functions, devices would lack their address, memory or processes. So a library that
# lacks one is rejected, and the plugin falls back to the tool cnmon.
_ESSENTIAL = (
    *_PREDECESSORS,
    "cndevGetDeviceHandleByIndex",
    "cndevGetCardNameStringByDevId",
    "cndevGetProcessInfo",
)


class Cndev(toolkit.CLibrary):
    """A loaded and initialised libcndev. Raises `DriverError` if it is missing, too old or broken."""

    def __init__(self, host: Host) -> None:
        homes = filter(None, (host.environ.get("NEUWARE_HOME"), "/usr/local/neuware"))
        super().__init__(host, ["libcndev.so", *(f"{home}/lib64/libcndev.so" for home in homes)], _STATUSES)
        for function in _ESSENTIAL:
            if not self.has(self._best(None, function)[1]):
                fix = "install a newer cndev, or put cnmon on PATH"
                raise DriverError(f"libcndev is too old: it lacks {function}", fix)
        try:
            self.call("cndevInit", 0)
            # `cndevInit` takes no version, so count the devices to find out whether the library accepts
            # `API_VERSION`.
            self.count()
        except toolkit.CallError as error:
            raise DriverError(str(error), chips.FIX) from None

    def get(self, kind: Any, function: str, *arguments: int) -> Any:
        """Call a function that writes a `kind` through its first argument, or raise `toolkit.CallError`."""
        kind, function = self._best(kind, function)
        result = kind.from_buffer(bytearray(_ROOM_BYTES))
        if hasattr(result, "version"):
            result.version = API_VERSION
        self.query(function, ctypes.byref(result), *arguments)
        return result

    def optional(self, kind: Any, function: str, *arguments: int) -> Any:
        """Do what `get` does, but return None if the call fails. The method `errors` tells why it did."""
        try:
            return self.get(kind, function, *arguments)
        except toolkit.CallError as error:
            self._record(error)
            return None

    def count(self) -> int:
        """Return the number of devices, or raise `toolkit.CallError`."""
        return int(self.get(Number, "cndevGetDeviceCount").value)

    def handle(self, index: int) -> int:
        """Return the number by which other functions know a device, or raise `toolkit.CallError`."""
        handle = c_int32()
        self.query("cndevGetDeviceHandleByIndex", index, ctypes.byref(handle))
        return handle.value

    def model(self, handle: int) -> str:
        """Return the name of a device's model, which is empty if the library gives none."""
        function = self._library.cndevGetCardNameStringByDevId
        function.restype = ctypes.c_char_p
        name: bytes = function(handle) or function(handle) or b""
        return name.decode(errors="replace").strip()

    def port_count(self, handle: int) -> int:
        """Return how many ports a device has for MLU-Link, Cambricon's direct link between cards.

        The C function returns this count where other functions return a status.
        """
        function = "cndevGetMLULinkPortNumber"
        return self.status(function, handle) if self.has(function) else 0

    def processes(self, handle: int) -> list[Process]:
        """Return a device's processes, or raise `toolkit.CallError`."""

        def fill(count: Any, array: Any) -> int:
            array[0].version = API_VERSION
            return self.status("cndevGetProcessInfo", count, array, handle)

        return self._grow_array(Process, "cndevGetProcessInfo", fill, TOO_SMALL)

    def energy_mj(self, handle: int) -> float | None:
        """Return the millijoules that a device has used since its driver was loaded, or None if unknown."""
        field = Field(id=_ENERGY_FIELD)
        if not self._succeeds("cndevDeviceGetFieldValues", handle, 1, ctypes.byref(field)):
            return None
        if field.status != 0 or not 0 <= field.value_type < len(_VALUE_TYPES):
            return None
        value: float = _VALUE_TYPES[field.value_type].from_buffer(field.value).value
        return value if value > 0 else None

    def _best(self, kind: Any, function: str) -> tuple[Any, str]:
        """Return the result type and name of a function, or of its predecessor if the library lacks it."""
        return (kind, function) if self.has(function) else _PREDECESSORS.get(function, (kind, function))
