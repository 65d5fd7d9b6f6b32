"""The Python API's front door."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.fork_server import ForkServer
from hwlease._base.units import parse_timeout
from hwlease.engine.placement.request import make_request
from hwlease.engine.pool.lease import Lease
from hwlease.engine.pool.service import Service
from hwlease.framework.inventory import Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.engine.pool.status import Status

DeviceIds = Iterable[int | str | Device] | str | None


def discover(*, plugins: Sequence[str] = ()) -> Inventory:
    """Look at the host now. `plugins` names importable modules to load besides the installed plugins."""
    return Service.forking_by(ForkServer(), plugins).inventory(ReadOptions(sensors=True, links=True))


class Pool:
    """This host's devices and CPUs, under the environment as it is now. Any thread may use it.

    It changes no environment, CPU mask or signal handler, and never forks this process.
    """

    def __init__(self, *, plugins: Sequence[str] = ()) -> None:
        self._service = Service.forking_by(ForkServer(), plugins)

    def acquire(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
        timeout: float | str | None = None,
    ) -> Lease:
        """Wait for a lease, for ever unless `timeout` is given. The arguments are `hwlease run`'s flags.

        Raises `Unsatisfiable` if waiting could never help, and `Timeout`.
        """
        request = make_request(devices, device_ids, backend, memory, cpus, allow, name, time_limit)
        return waits.run(self._service.acquiring(request, parse_timeout(timeout)))

    def try_acquire(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
    ) -> Lease | None:
        """A lease if one can be had now without passing anyone in the queue, else None."""
        request = make_request(devices, device_ids, backend, memory, cpus, allow, name, time_limit)
        return self._service.try_acquire(request)

    async def acquire_async(
        self,
        devices: int | None = None,
        *,
        device_ids: DeviceIds = None,
        backend: str | None = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
        timeout: float | str | None = None,
    ) -> Lease:
        """`acquire` for asyncio. It uses no thread, and cancelling it leaves nothing behind."""
        request = make_request(devices, device_ids, backend, memory, cpus, allow, name, time_limit)
        return await waits.run_async(self._service.acquiring(request, parse_timeout(timeout)))

    def status(self) -> Status:
        """`.leases`, `.waiting` and `.outside`, with the attributes of `hwlease status --json`."""
        return self._service.status()
