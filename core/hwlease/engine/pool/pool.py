"""`Pool` and `discover`, with which a program leases devices and lists them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from hwlease._base.units import parse_timeout
from hwlease.engine.placement.request import make_request
from hwlease.engine.pool.closable_service import ClosableService
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.notices import announce_wait, is_at_prompt
from hwlease.engine.pool.service import Service
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import Error, Shortage
from hwlease.framework.inventory import Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.engine.pool.status import Status

DeviceIds = Iterable[int | str | Device] | int | str | None

_MODULES_OF_REQUESTS_AND_JOBS = (
    "queue.driver_acquisition",
    "queue.waiting",
    "jobs.job_set",
    "jobs.launchers",
)


def discover(*, plugins: Sequence[str] = ()) -> Inventory:
    """Read the host now, and return its devices, CPUs, sensors, links and backends.

    A backend that fails does not make this raise. Its entry in `Inventory.backends` says what went wrong.
    Where the store cannot be used, leases are unknown, so no device is marked `leased` or `shared`.

    Args:
        plugins: The names of importable modules to load as plugins, besides the installed ones.

    Raises:
        UsageError: An argument or one of hwlease's variables is malformed.
        Error: This is not Linux.
    """
    from hwlease.engine.pool.leased_states import in_order

    service = Service(Hardware(plugins))
    inventory = service.hardware.read(ReadOptions(sensors=True, links=True))
    try:
        service.store.claims().close()
    except Shortage:
        raise
    except Error:
        # The store is unusable. Still return the devices, for a caller such as a scheduler that tracks their
        # use itself and takes no leases.
        return in_order(inventory)
    return service.mark_leased(inventory)


class Pool:
    """Leases this host's devices and CPUs. Any thread may use a pool.

    It reads the environment and loads the plugins once, when it is created. It changes no variable, CPU
    affinity or signal handler of this process, and never forks the process.

    Args:
        plugins: The names of importable modules to load as plugins, besides the installed ones.
    """

    def __init__(self, *, plugins: Sequence[str] = ()) -> None:
        self._service = ClosableService(Hardware(plugins))
        _load_ahead(self._service.hardware)

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Make the pool's waiting requests, and all later ones, raise `Error`. Its leases are not released.

        Any thread or task may call this, and may call it again.
        """
        self._service.close()

    def acquire(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        model: str | None = None,
        min_memory: str | None = None,
        exclude: DeviceIds = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
        timeout: float | str | None = None,
    ) -> Lease:
        """Wait in the host's queue until a lease is granted, and return it.

        At a prompt or in a notebook, it says on stderr why it has to wait.

        Args:
            devices: How many devices to lease. The default is 1, or all of `device_ids`, or 0 if only
                `cpus` is given.
            device_ids: Choose only among these devices, given as indices, UUIDs or `Device` records.
            backend: Take the devices from this backend, such as `"cuda"`. The default is `HWLEASE_BACKEND`,
                or else the backend with the highest priority.
            model: Choose only among devices whose name holds this text, in any letter case.
            min_memory: Choose only among devices that are sold with at least this much memory, such as
                `"40G"`.
            exclude: Choose none of these devices, given as in `device_ids`.
            memory: Lease a share of each device instead of all of it, such as `"20G"` or `"25%"`.
            cpus: How many CPUs to lease near the devices. `"auto"` takes the devices' equal part of them.
            allow: `"busy"`, `"unhealthy"` or both, to accept devices in those states too.
            name: A name for `hwlease status`, `stop` and `history`.
            time_limit: Stop the lease's jobs this long after the grant, as seconds or text such as `"2h"`.
            timeout: The longest time to wait, in the same form. None waits for ever.

        Raises:
            Unsatisfiable: This host can never grant the request, so waiting would not help.
            Timeout: The request was not granted within `timeout`.
            UsageError: An argument is malformed.
            Error: The pool is closed, the store cannot be used, or `hwlease stop` ended the wait.
        """
        request = make_request(
            devices,
            device_ids,
            backend,
            memory,
            cpus,
            allow,
            name,
            time_limit,
            model=model,
            min_memory=min_memory,
            exclude=exclude,
        )
        return self._service.acquire(
            request, parse_timeout(timeout), announce_wait if is_at_prompt() else None
        )

    def try_acquire(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        model: str | None = None,
        min_memory: str | None = None,
        exclude: DeviceIds = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
    ) -> Lease | None:
        """Return a lease if the request would be granted without waiting, and otherwise None.

        The arguments and the errors are those of `acquire`, without `timeout` and `Timeout`.
        """
        request = make_request(
            devices,
            device_ids,
            backend,
            memory,
            cpus,
            allow,
            name,
            time_limit,
            model=model,
            min_memory=min_memory,
            exclude=exclude,
        )
        self._service.require_open()
        return self._service.try_acquire(request)

    async def acquire_async(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        model: str | None = None,
        min_memory: str | None = None,
        exclude: DeviceIds = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
        timeout: float | str | None = None,
    ) -> Lease:
        """Do what `acquire` does, with the same arguments and errors, as a coroutine.

        It starts no thread. Cancelling it takes the request out of the queue and leaves nothing held.
        """
        request = make_request(
            devices,
            device_ids,
            backend,
            memory,
            cpus,
            allow,
            name,
            time_limit,
            model=model,
            min_memory=min_memory,
            exclude=exclude,
        )
        return await self._service.acquire_async(request, parse_timeout(timeout))

    def status(self) -> Status:
        """Return the host's leases, its waiting requests, and the processes that use a device unleased.

        Raises:
            Error: The store cannot be read.
        """
        return self._service.status()


def _load_ahead(hardware: Hardware) -> None:
    """Load plugins and modules now, so that the first `acquire_async` or `spawn` does not block a loop."""
    with suppress(Error):  # If loading fails, the first request tries again and raises the error.
        _ = hardware.plugins
    if "asyncio" in sys.modules:
        for module in _MODULES_OF_REQUESTS_AND_JOBS:
            import_module(f"hwlease.engine.{module}")
