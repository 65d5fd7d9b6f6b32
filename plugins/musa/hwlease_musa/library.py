"""Reads cards through libmtml, Moore Threads' management library, using the mthreads-ml-py binding.

The calls and their status codes are documented in mtml_2.2.0.h, in MooreThreads/mthreads-ml-py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_int
from functools import partial
from itertools import combinations
from typing import Any

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_musa import cards, tool

INTERVAL_S = 0.25
NODE_MASK_WORDS = 4
MAX_LINKS = 64

# These statuses mean "not supported" and "no permission", and do not make the card unhealthy.
_QUERY_UNAVAILABLE = (4, 5)
_PCIE_LINK_KINDS: dict[int, Any] = dict(
    enumerate(("board", "switch", "switches", "bridge", "node", "system"))
)
_FIXES_BY_STATUS = {
    1: "load the mtgpu kernel module; in a container, check that it was given /dev/mtgpu.N",
    5: "let this user open /dev/mtgpu.N and /dev/dri/renderD*",
    9: "install a driver as new as libmtml",
    10: "install a libmtml as new as the driver",
}


class Mtml:
    """The loaded and initialised library. The constructor raises `DriverError` if either step fails.

    The library is never shut down, because hwlease calls it in a child process that exits afterwards.
    """

    def __init__(self, host: Host) -> None:
        try:
            import pymtml
        except ImportError:
            raise toolkit.Missing("mthreads-ml-py is not installed") from None
        self.api = pymtml
        try:
            pymtml.mtmlLibraryInit()
            self.count: int = pymtml.mtmlLibraryCountDevice()
        except OSError as error:
            raise _load_failure(str(error)) from None
        except pymtml.MTMLError as error:
            raise DriverError(f"libmtml cannot start: {error}", _FIXES_BY_STATUS.get(error.value)) from None
        self.handles: dict[int, Any] = {}

    def handle(self, index: int) -> Any:
        """Return the handle of the card with this index. Raise `pymtml.MTMLError` if it cannot be opened."""
        if index not in self.handles:
            self.handles[index] = self._query(self.api.mtmlLibraryInitDeviceByIndex, index)
        return self.handles[index]

    def try_call(self, function: Callable[..., Any], *arguments: Any, errors: list[str] | None = None) -> Any:
        """Call a function of the binding and return its result, or None if it fails.

        The call is skipped if an argument is None, so that one call's result can be passed to the next
        without a check. If a failure points to a fault of the card, its message is added to `errors`.
        """
        try:
            return None if any(each is None for each in arguments) else self._query(function, *arguments)
        except self.api.MTMLError as error:
            is_missing = error.value == self.api.MTML_ERROR_FUNCTION_NOT_FOUND
            if errors is not None and not is_missing and error.value not in _QUERY_UNAVAILABLE:
                errors.append(str(error))
        except UnicodeDecodeError:
            pass
        return None

    def _query(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, and repeat it once if it fails, so that a brief fault changes no reading."""
        try:
            return function(*arguments)
        except self.api.MTMLError:
            return function(*arguments)


def _load_failure(message: str) -> DriverError:
    """Return `Missing` if libmtml is not installed, or `DriverError` if it is there but cannot be loaded.

    `message` is the text of the binding's OSError. In mthreads-ml-py 2.4.3 it has one line for each file name
    that was tried, in the form `libmtml.so.2: <the dynamic linker's error>`.
    """
    reasons = [line.partition(": ")[2] for line in message.splitlines() if line.startswith("libmtml.so")]
    broken = [
        reason for reason in reasons if not reason.startswith("libmtml.so") or "cannot open" not in reason
    ]
    return (
        DriverError(f"cannot load libmtml: {broken[0]}")
        if broken
        else toolkit.Missing("libmtml is not installed")
    )


def devices(host: Host) -> list[Device]:
    """Return a device for each card. Raise `DriverError` if the library cannot be used."""
    mtml = host.once(Mtml)
    if not (found := [_card(host, mtml, index) for index in range(mtml.count)]):
        host.note("libmtml finds no card")
        return []
    version = mtml.try_call(
        mtml.api.mtmlSystemGetDriverVersion, mtml.try_call(mtml.api.mtmlLibraryInitSystem)
    )
    labels = toolkit.labels(driver_version=version)
    found = [device.replace(labels=labels) for device in toolkit.without_repeated_uuids(found)]
    # libmtml has no call that lists compute processes, so they are taken from mthreads-gmi's table.
    return toolkit.mark_unreadable(tool.add_processes(host, found))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return each pair of cards' direct link (MTLink) if it has one, and otherwise its PCIe path."""
    mtml = host.once(Mtml)
    handles = {device.index: mtml.try_call(mtml.handle, device.index) for device in devices}
    peers = {index: _linked_uuids(mtml, handle) for index, handle in handles.items()}
    found = []
    for a, b in combinations(devices, 2):
        level = mtml.try_call(mtml.api.mtmlDeviceGetTopologyLevel, handles[a.index], handles[b.index])
        if b.uuid and (lanes := peers[a.index].count(b.uuid)):
            found.append(Link(a=a.index, b=b.index, kind="fabric", lanes=lanes, label=f"MT{lanes}"))
        elif level in _PCIE_LINK_KINDS:
            found.append(Link(a=a.index, b=b.index, kind=_PCIE_LINK_KINDS[level]))
    return found


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a power sensor for each card, or [] if libmtml finds no card and mthreads-gmi must be used."""
    return cards.sensors(devices, INTERVAL_S) if host.once(Mtml).count else []


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id, leaving out any sensor that cannot be read now."""
    mtml = host.once(Mtml)
    handle_at = partial(mtml.try_call, mtml.handle)
    return {
        sensor.id: power
        for sensor in sensors
        for index in toolkit.current_indices(sensor, lambda index: _address(mtml, handle_at(index)))
        if (power := _power(mtml, handle_at(index)))
    }


def _card(host: Host, mtml: Mtml, index: int) -> Device:
    host.report_progress()
    api, try_call = mtml.api, mtml.try_call
    try:
        handle = mtml.handle(index)
    except api.MTMLError as error:
        return cards.make_device(index, None, f"libmtml cannot open it: {error}")
    memory = try_call(api.mtmlDeviceInitMemory, handle)
    errors: list[str] = []
    gpu = try_call(api.mtmlDeviceInitGpu, handle, errors=errors)
    load = try_call(api.mtmlGpuGetUtilization, gpu, errors=errors)
    temperature = try_call(api.mtmlGpuGetTemperature, gpu, errors=errors)
    power_w = _power(mtml, handle, errors)
    ecc = (api.MTML_MEMORY_ERROR_TYPE_UNCORRECTED, api.MTML_VOLATILE_ECC, api.MTML_MEMORY_LOCATION_DRAM)
    uncorrected = try_call(api.mtmlMemoryGetEccErrorCounter, memory, *ecc)
    toolkit.warn_of_ecc(host, index, uncorrected)
    return cards.make_device(
        index,
        try_call(api.mtmlDeviceGetName, handle),
        errors=errors,
        files=_nodes(mtml, handle),
        uuid=try_call(api.mtmlDeviceGetUUID, handle) or None,
        pci=_address(mtml, handle),
        numa_node=_numa_node(mtml, handle),
        memory_total_mib=toolkit.mib(try_call(api.mtmlMemoryGetTotal, memory), "B"),
        memory_used_mib=toolkit.mib(try_call(api.mtmlMemoryGetUsed, memory), "B"),
        utilization=load,
        power_w=power_w,
        # The header declares a signed temperature, but mthreads-ml-py 2.4.3 reads it as unsigned.
        temperature_c=None if temperature is None else c_int(temperature).value,
        healthy=None if uncorrected is None else True,
    )


def _address(mtml: Mtml, handle: Any) -> str | None:
    pci = mtml.try_call(mtml.api.mtmlDeviceGetPciInfo, handle)
    return toolkit.pci_address(pci.sbdf) if pci else None


def _nodes(mtml: Mtml, handle: Any) -> list[str]:
    """Return the card's /dev/mtgpu.N and its nodes in /dev/dri, or [] if /dev/mtgpu.N is unknown."""
    calls = (
        mtml.api.mtmlDeviceGetGpuPath,
        mtml.api.mtmlDeviceGetPrimaryPath,
        mtml.api.mtmlDeviceGetRenderPath,
    )
    paths = [mtml.try_call(call, handle) or "" for call in calls]
    return [path for path in dict.fromkeys(paths) if path.startswith("/dev/")] if paths[0] else []


def _power(mtml: Mtml, handle: Any, errors: list[str] | None = None) -> float | None:
    return toolkit.watts((mtml.try_call(mtml.api.mtmlDeviceGetPowerUsage, handle, errors=errors) or 0) / 1000)


def _numa_node(mtml: Mtml, handle: Any) -> int | None:
    """Return the card's NUMA node, or None unless the library's bit mask names exactly one node."""
    words = mtml.try_call(mtml.api.mtmlDeviceGetMemoryAffinityWithinNode, handle, NODE_MASK_WORDS) or ()
    nodes = [
        64 * position + bit for position, word in enumerate(words) for bit in range(64) if word >> bit & 1
    ]
    return nodes[0] if len(nodes) == 1 else None


def _linked_uuids(mtml: Mtml, handle: Any) -> list[str | None]:
    """Return the UUID of the card at the other end of each MTLink that is up.

    An entry is None if that card cannot be read, for example because it is outside this container.
    """
    api, try_call = mtml.api, mtml.try_call
    spec = try_call(api.mtmlDeviceGetMtLinkSpec, handle)
    return [
        try_call(api.mtmlDeviceGetUUID, try_call(api.mtmlDeviceGetMtLinkRemoteDevice, handle, link))
        for link in range(min(spec.linkNum, MAX_LINKS) if spec else 0)
        if try_call(api.mtmlDeviceGetMtLinkState, handle, link) == api.MTML_MTLINK_STATE_UP
    ]
