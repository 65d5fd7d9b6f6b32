"""A Dask worker plugin that gives each worker its own devices and CPUs, on any vendor's machine."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any

from hwlease.engine.pool import make_request
from hwlease.records import Device

try:
    from distributed import Status, Worker, WorkerPlugin
except ImportError as error:
    raise ImportError(
        f"this needs hwlease's `dask` extra: run `pip install distributed` ({error})"
    ) from error

from hwlease.integrations.dask import pausing, worker_lease

__all__ = ["LeasePlugin"]

_Ids = Iterable[int | str | Device] | int | str | None

_requests: dict[Worker, asyncio.Task[None]] = {}
"""The task that asks for each worker's lease. The plugin cannot hold it, as Dask pickles the plugin."""


class LeasePlugin(WorkerPlugin):  # type: ignore[misc]
    """Runs every Dask worker under a lease of its own. Pass it to `Client.register_plugin`.

    A worker is paused until it has its lease, so no task runs on devices that others hold. The lease ends
    with the worker's process, or when the plugin is removed from a worker that has not used its devices.

    Args:
        devices: How many devices each worker leases.
        cpus: How many CPUs each worker leases, or None for none. By default it gets its devices' equal part
            of the CPUs, or no CPUs if the devices have room for more workers than the host has CPUs.
        device_ids, backend, model, min_memory, exclude, memory, allow: As for `Pool.acquire`.

    Raises:
        UsageError: An argument is malformed.
    """

    # Dask keeps one plugin for each name. So rerunning a notebook's cell replaces the plugin that the cell
    # registered before.
    name = "hwlease"

    def __init__(
        self,
        devices: int = 1,
        *,
        cpus: int | str | None = "auto",
        device_ids: _Ids = None,
        backend: str | None = None,
        model: str | None = None,
        min_memory: str | None = None,
        exclude: _Ids = None,
        memory: str | None = None,
        allow: Iterable[str] | str = (),
    ) -> None:
        self._request = make_request(
            devices,
            device_ids,
            backend,
            memory,
            cpus,
            allow,
            model=model,
            min_memory=min_memory,
            exclude=exclude,
        )

    async def setup(self, worker: Worker) -> None:
        """Lease the worker's devices. If they are in use, return with the worker paused until the grant."""
        if worker.status == Status.init:
            # The plugin was given to the worker's constructor. Dask starts the worker only if this succeeds.
            await worker_lease.take(worker, self._request, lambda why: pausing.log(f"is waiting: {why}"))
            return
        pausing.pause(worker)
        answered = asyncio.get_running_loop().create_future()
        _requests[worker] = asyncio.create_task(self._lease_and_resume(worker, answered))
        await answered

    async def _lease_and_resume(self, worker: Worker, answered: asyncio.Future[None]) -> None:
        """Wait for the lease. `answered` is completed once the request is granted, refused or queued."""

        def answer() -> None:
            if not answered.done():
                answered.set_result(None)

        def on_wait(why: str) -> None:
            pausing.stay_paused(worker, f"is paused until it has a lease: {why}")
            answer()

        try:
            await worker_lease.take(worker, self._request, on_wait)
            pausing.resume(worker)
        except Exception as error:
            # For a worker that joins after the plugin was registered, Dask only logs this error and then lets
            # the worker run tasks. So keep the worker paused.
            pausing.stay_paused(worker, f"has no lease, and stays paused: {error}")
            if not answered.done():
                answered.set_exception(error)
        finally:
            answer()

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        """Return a task to the scheduler, if the scheduler sent it before learning of the pause."""
        pausing.give_back(key)

    async def teardown(self, worker: Worker) -> None:
        """Leave the queue, and end the lease unless this process may still be using its devices."""
        if request := _requests.pop(worker, None):
            request.cancel()
            await asyncio.wait([request])
        worker_lease.give_up(worker)
        # If this plugin is being replaced, Dask adds the new one before this callback runs. The worker then
        # stays paused, so no task starts between the two leases.
        asyncio.get_running_loop().call_soon(_resume_if_not_replaced, worker)


def _resume_if_not_replaced(worker: Worker) -> None:
    if not any(isinstance(plugin, LeasePlugin) for plugin in worker.plugins.values()):
        pausing.resume(worker)
