"""The lease of one pytest process.

Under xdist, the controller leases the devices of all workers at once, and each worker takes a nested lease on
its part of them. Without xdist, the one process leases for itself.
"""

from __future__ import annotations

import argparse
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple

import pytest

from hwlease._base.messages import plural, printable, say
from hwlease._base.units import format_share, parse_duration
from hwlease.engine.pool import Hardware, Lease, Request, Service, make_request
from hwlease.errors import Error, Timeout, Unsatisfiable
from hwlease.framework.legal_sets import LegalSets
from hwlease.framework.probing import ReadOptions
from hwlease.integrations.pytest_sets import WorkerSets
from hwlease.records import Device

_ASSIGNED_VARIABLE = "HWLEASE_PYTEST_ASSIGNED"
"""The variable with the keys of a worker's devices. xdist passes it on to a crashed worker's replacement."""
_REPLACEMENT_WAIT_S = 300
"""How long a crashed worker's replacement waits for its devices, which that worker's jobs may still hold."""


class _DeviceGroup(NamedTuple):
    """Devices that one lease can hold together, and how many workers fit on each of them."""

    devices: list[Device]
    workers_each: int
    sets: WorkerSets | None
    """The legal sets, or None if the runtime accepts any set of devices."""

    @property
    def free(self) -> int:
        return sum(device.state == "free" for device in self.devices)

    def needed(self, workers: int, per_worker: int) -> int:
        """Return how many devices it takes to give `per_worker` different ones to each worker."""
        if self.sets:
            return self.sets.count_for(math.ceil(workers / self.workers_each)) or len(self.devices) + 1
        return max(per_worker, math.ceil(workers * per_worker / self.workers_each))

    def most_workers(self, per_worker: int, only_free: bool) -> int:
        """Return how many workers fit on the devices, if each needs `per_worker` different ones."""
        if self.sets:
            return self.sets.most_parts(only_free) * self.workers_each
        devices = self.free if only_free else len(self.devices)
        return devices * self.workers_each // per_worker if devices >= per_worker else 0


@contextmanager
def _as_pytest_errors() -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        raise pytest.UsageError(f"hwlease: {printable(str(error))} (see --hwlease-wait)") from None
    except Error as error:
        raise pytest.UsageError(f"hwlease: {printable(str(error))}") from None


class PytestLease:
    """Takes and releases the lease of this pytest process. It is also registered as a pytest plugin."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.lease: Lease | None = None
        self._workers = 0
        # Remove the variable. If a test starts another pytest, that pytest would otherwise act as this xdist
        # worker and ask for the same devices.
        self._assigned_keys = os.environ.pop(_ASSIGNED_VARIABLE, None)
        self._per_worker: int = options.hwlease_devices or 1
        with _as_pytest_errors():
            self._request = make_request(
                self._per_worker,
                backend=options.hwlease_backend,
                memory=options.hwlease_memory,
                name="pytest",
            )
            self._wait_s = None if options.hwlease_wait is None else parse_duration(options.hwlease_wait)
            self._service = Service(Hardware())

    def lease_early(self, options: argparse.Namespace) -> None:
        """Lease for the expected number of workers before any conftest is imported and can use a device."""
        workers = getattr(options, "numprocesses", None)
        if workers is None and getattr(options, "tx", None) and not self._assigned_keys:
            return
        # A plugin's options are missing if it is switched off, as by `-p no:debugging`.
        if self._assigned_keys or getattr(options, "usepdb", False):
            workers = 0
        elif workers in ("auto", "logical"):
            workers = self.auto_workers
        if workers and options.maxprocesses:
            workers = min(workers, options.maxprocesses)
        try:
            self.lease_for(workers or 0)
        except KeyboardInterrupt:
            # pytest does not handle Ctrl-C this early, and would show a traceback.
            raise SystemExit(pytest.ExitCode.INTERRUPTED) from None

    # pytest asks the most recently registered plugin first. This plugin is registered after xdist and before
    # any conftest, so its answer overrides xdist's, and a conftest can still override it.
    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_auto_num_workers(self) -> int:
        return self.auto_workers

    @cached_property
    def auto_workers(self) -> int:
        """The number of workers for `-n auto`: as many as fit on the free devices, and at least one."""
        with _as_pytest_errors():
            workers = max(
                group.most_workers(self._per_worker, only_free=True) for group in self._device_groups
            )
        limit = os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS", "")
        return max(1, min(workers, int(limit)) if limit.isdecimal() else workers)

    def lease_for_workers(self, specs: Sequence[Any]) -> None:
        """Lease for all workers, and assign the devices to them round-robin.

        The workers do not choose for themselves. If each needs shares of several devices, the earlier ones
        could leave all the free memory on one device, and the last worker would never get its lease.
        """
        if not all(spec.popen and not spec.via for spec in specs):
            raise pytest.UsageError("hwlease: --hwlease-devices leases on this host only; use -n, not --tx")
        keys = [device.key for device in self.lease_for(len(specs)).devices]
        for spec, part in zip(specs, cycle(self._divide(keys, len(specs)))):
            spec.env[_ASSIGNED_VARIABLE] = json.dumps(part)

    def _divide(self, keys: Sequence[str], workers: int) -> Sequence[Sequence[str]]:
        for group in self._device_groups:
            if group.sets and any(device.key == keys[0] for device in group.devices):
                return group.sets.divide(keys)
        in_turn = cycle(keys)
        return [list(islice(in_turn, self._per_worker)) for _ in range(workers)]

    def lease_for(self, workers: int) -> Lease:
        """Take and apply the lease for this many workers, where 0 means that this process runs the tests.

        If a conftest has changed the number since the last call, the earlier lease is replaced.
        """
        if self.lease and workers == self._workers:
            return self.lease
        self.release()
        with _as_pytest_errors():
            if self._assigned_keys:
                keys = tuple(json.loads(self._assigned_keys))
                request = self._request._replace(device_ids=keys, name="pytest worker")
                self.lease = self._service.acquire(request, _REPLACEMENT_WAIT_S)
            else:
                request = self._request_for(workers) if workers else self._request
                self.lease = self._service.acquire(request, self._wait_s, lambda why: say(f"waiting: {why}"))
            self._workers = workers
            self.lease.apply()
        return self.lease

    def release(self) -> None:
        lease, self.lease = self.lease, None
        if lease:
            lease.release()

    @cached_property
    def _device_groups(self) -> list[_DeviceGroup]:
        """The groups of devices that could serve at least one worker."""
        request, candidates = self._request, self._service.candidates(self._request)
        groups = []
        for options in candidates.demand.groups:
            devices = [candidates.devices[option.claim_name] for option in options]
            fit = min(o.capacity_mib // o.need_mib if request.memory and o.need_mib else 1 for o in options)
            groups.append(_DeviceGroup(devices, fit, self._worker_sets(devices)))
        return groups

    def _worker_sets(self, devices: Sequence[Device]) -> WorkerSets | None:
        hardware, backend = self._service.hardware, devices[0].backend
        if not hardware.plugins.limits_sets(backend):
            return None
        legal = LegalSets(hardware.plugins, hardware.read(ReadOptions()), backend)
        return WorkerSets(legal, devices, self._per_worker)

    def _request_for(self, workers: int) -> Request:
        """Return one request for the devices of all workers.

        With a request for each worker, two pytest runs could each get half of their devices and wait forever.
        """
        each = self._per_worker
        groups = [group for group in self._device_groups if group.needed(workers, each) <= len(group.devices)]
        if not groups:
            raise self._too_many(workers)
        if self._request.memory is None and not any(group.sets for group in groups):
            return self._request._replace(devices=workers * each)
        # The number of devices depends on their memory and legal sets. Prefer a group that has enough free
        # devices now, and then the group of which the fewest are needed.
        group = min(groups, key=lambda g: (g.needed(workers, each) > g.free, g.needed(workers, each)))
        keys = tuple(device.key for device in group.devices)
        return self._request._replace(devices=group.needed(workers, each), device_ids=keys, memory=None)

    def _too_many(self, workers: int) -> Error:
        each, memory = self._per_worker, self._request.memory
        most = max(group.most_workers(each, only_free=False) for group in self._device_groups)
        share = f"{memory} of " if memory else ""
        sharing = "lower --hwlease-memory" if memory else "let workers share devices with --hwlease-memory"
        return Unsatisfiable(
            f"{workers} workers with {share}{plural(each, 'device')} each do not fit: the devices here "
            f"hold at most {most}. Use -n {most} or -n auto, or {sharing}"
        )

    def header(self) -> list[str]:
        """Return the lines that describe the lease in pytest's header."""
        if not (lease := self.lease):
            return []
        first, indices = lease.devices[0], ",".join(str(device.index) for device in lease.devices)
        line = f"lease {lease.id}, {first.backend} {indices} ({first.name})"
        if share := format_share(lease.memory_mib, lease.memory_fraction):
            line += f", a share of {share}"
        line += f", for {plural(self._workers, 'worker')}" if self._workers else ""
        return [f"hwlease: {printable(text)}" for text in (line, *lease.warnings)]
