"""The lease of one pytest process: the controller's for all workers, a worker's part of it, or a lone one."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import pytest

from hwlease._base.messages import plural, printable, say
from hwlease._base.units import format_mib, parse_duration
from hwlease.engine.pool import Hardware, Lease, Request, Service, make_request
from hwlease.errors import Error, Timeout, Unsatisfiable
from hwlease.records import Device

_ASSIGNED = "HWLEASE_PYTEST_ASSIGNED"
"""Tells a worker the keys of its devices. xdist gives a crashed worker's variables to its replacement."""
_REPLACEMENT_WAIT_S = 300
"""A crashed worker's jobs keep its devices through their grace."""


class _DeviceGroup(NamedTuple):
    """Devices that one lease can hold together."""

    devices: list[Device]
    workers_each: int

    @property
    def free(self) -> int:
        return sum(device.state == "free" for device in self.devices)

    def needed(self, workers: int, per_worker: int) -> int:
        return max(per_worker, -(-workers * per_worker // self.workers_each))

    def workers_on(self, devices: int, per_worker: int) -> int:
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
    def __init__(self, options: argparse.Namespace) -> None:
        self.lease: Lease | None = None
        self._workers = 0
        # Removed, so that a pytest which one of its tests starts does not take itself for a worker.
        self._assigned = os.environ.pop(_ASSIGNED, None)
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
        """For as many workers as xdist is going to start, since a conftest may already touch a device."""
        workers = getattr(options, "numprocesses", None)
        if workers is None and getattr(options, "tx", None) and not self._assigned:
            return
        if self._assigned or options.usepdb:
            workers = 0
        elif workers in ("auto", "logical"):
            workers = self.auto_workers
        try:
            self.lease_for(min(workers, options.maxprocesses or workers) if workers else 0)
        except KeyboardInterrupt:  # this early, pytest would show a traceback
            raise SystemExit(pytest.ExitCode.INTERRUPTED) from None

    # Registered after xdist and before any conftest, so it overrides the one and yields to the other.
    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_auto_num_workers(self) -> int:
        return self.auto_workers

    @cached_property
    def auto_workers(self) -> int:
        with _as_pytest_errors():
            workers = max(model.workers_on(model.free, self._per_worker) for model in self._models)
        cap = os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS", "")
        return max(1, min(workers, int(cap)) if cap.isdecimal() else workers)

    def lease_for_workers(self, specs: Sequence[Any]) -> None:
        """Devices are dealt out in turn: left to choose, workers with several shares can strand the last."""
        if not all(spec.popen and not spec.via for spec in specs):
            raise pytest.UsageError("hwlease: --hwlease-devices leases on this host only; use -n, not --tx")
        devices, each = self.lease_for(len(specs)).devices, self._per_worker
        for number, spec in enumerate(specs):
            keys = [devices[place % len(devices)].key for place in range(number * each, (number + 1) * each)]
            spec.env[_ASSIGNED] = json.dumps(keys)

    def lease_for(self, workers: int) -> Lease:
        """0 workers: this process runs the tests. Leases again if a conftest has changed their number."""
        if self.lease and workers == self._workers:
            return self.lease
        self.release()
        with _as_pytest_errors():
            if self._assigned:
                request = self._request._replace(device_ids=tuple(json.loads(self._assigned)))
                self.lease = self._service.acquire(
                    request._replace(name="pytest worker"), _REPLACEMENT_WAIT_S
                )
            else:
                request = self._request_for(workers) if workers else self._request
                self.lease = self._service.acquire(request, self._wait_s, _announce_wait)
            self._workers = workers
            self.lease.apply()
        return self.lease

    def release(self) -> None:
        lease, self.lease = self.lease, None
        if lease:
            lease.release()

    @cached_property
    def _models(self) -> list[_DeviceGroup]:
        """Those that could serve at least one worker."""
        request, candidates = self._request, self._service.candidates(self._request)
        return [
            _DeviceGroup(
                [candidates.devices[option.claim_name] for option in group],
                min(o.capacity_mib // o.need_mib if request.memory and o.need_mib else 1 for o in group),
            )
            for group in candidates.demand.groups
        ]

    def _request_for(self, workers: int) -> Request:
        """Whole devices for all the workers at once, so that two runs never hold half each."""
        each = self._per_worker
        models = [model for model in self._models if model.needed(workers, each) <= len(model.devices)]
        if not models:
            raise self._too_many(workers)
        if self._request.memory is None:
            return self._request._replace(devices=workers * each)
        # How many it takes depends on the model: one that is free now if possible, and then the roomiest.
        model = min(models, key=lambda m: (m.needed(workers, each) > m.free, m.needed(workers, each)))
        keys = tuple(device.key for device in model.devices)
        return self._request._replace(devices=model.needed(workers, each), device_ids=keys, memory=None)

    def _too_many(self, workers: int) -> Error:
        each, memory = self._per_worker, self._request.memory
        most = max(model.workers_on(len(model.devices), each) for model in self._models)
        share = f"{memory} of " if memory else ""
        sharing = "lower --hwlease-memory" if memory else "let workers share devices with --hwlease-memory"
        return Unsatisfiable(
            f"{workers} workers with {share}{plural(each, 'device')} each do not fit: the devices here "
            f"hold at most {most}. Use -n {most} or -n auto, or {sharing}"
        )

    def header(self) -> list[str]:
        if not (lease := self.lease):
            return []
        first, indices = lease.devices[0], ",".join(str(device.index) for device in lease.devices)
        line = f"lease {lease.id}, {first.backend} {indices} ({first.name})"
        line += f", a share of {format_mib(lease.memory_mib)}" if lease.memory_mib else ""
        line += f", for {plural(self._workers, 'worker')}" if self._workers else ""
        return [f"hwlease: {printable(text)}" for text in (line, *lease.warnings)]


def _announce_wait(reason: str) -> None:
    say(f"waiting: {reason}")
