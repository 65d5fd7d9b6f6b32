"""Steering a batch's jobs away from the devices on which jobs keep failing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.messages import plural
from hwlease._base.waits import Wait
from hwlease.engine.pool import Lease, Report, Request, is_success
from hwlease.errors import Timeout, Unsatisfiable
from hwlease.features.batch.suspects import Streak, Suspects
from hwlease.features.batch.tasks import Attempt, Task
from hwlease.records import Device

Ask = Callable[[Request, float | None], Wait[Lease]]
"""A function that waits for a request's lease, with a timeout."""


class Avoidance(NamedTuple):
    """The keys of the devices that an attempt stays away from, with the worst device first."""

    if_possible: tuple[str, ...] = ()
    """Devices that are left out only if other devices are free now."""
    while_waiting: tuple[str, ...] = ()
    """Devices that are left out even if the attempt then has to wait."""

    @property
    def tries_at_once(self) -> bool:
        """Whether the attempt first tries, without waiting, for a lease that avoids `if_possible`."""
        return self.if_possible != self.while_waiting


class Steering:
    """Learns from each job's report which devices to avoid, and asks for leases without them."""

    def __init__(self, request: Request) -> None:
        self._request, self._suspects = request, Suspects()
        self._names: dict[str, str] = {}

    def learn(self, task: Task, report: Report) -> list[str]:
        """Count a job's result, and return a message for each device that gets no more jobs from now on."""
        keys, blamed_before = {device.key for device in report.devices}, self._suspects.blamed()
        if is_success(report.ended, report.exit_code):
            self._suspects.add_success(task.number, keys)
        elif report.ended in ("exit", "time_limit"):
            self._names.update((device.key, _name(device)) for device in report.devices)
            self._suspects.add_failure(task.number, keys, time.monotonic())
        return [
            f"no more jobs go to {self._names[key]}: {_evidence(streak)}"
            for key, streak in self._suspects.blamed().items()
            if key not in blamed_before
        ]

    def avoidance(self, attempt: Attempt, leases: Iterable[Lease]) -> Avoidance:
        """Return the devices that an attempt should avoid, given the leases of the running jobs."""
        # A request for `--device 0,1` with no `-n` wants exactly those devices, so none can be avoided.
        if not self._request.devices or not self._suspects:
            return Avoidance()
        held = [{device.key for device in lease.devices} for lease in leases]
        avoided = self._suspects.better_avoided(
            attempt.task.number, attempt.is_retry, set().union(*held), time.monotonic()
        )
        # If one of the batch's own jobs holds good devices, they will be free when that job ends, so wait for
        # them. Otherwise other users may hold the good devices for weeks, so the attempt waits only to avoid
        # the devices that almost always fail.
        if any(keys.isdisjoint(avoided) for keys in held):
            return Avoidance(avoided, avoided)
        worst = self._suspects.worse_than_waiting()
        return Avoidance(avoided, tuple(key for key in avoided if key in worst))

    def wait_for_lease(self, ask: Ask, avoidance: Avoidance, timeout_s: float | None) -> Wait[Lease]:
        if avoidance.tries_at_once:
            with suppress(Timeout):
                return (yield from self._ask_without(ask, avoidance.if_possible, 0))
        return (yield from self._ask_without(ask, avoidance.while_waiting, timeout_s))

    def _ask_without(self, ask: Ask, keys: tuple[str, ...], timeout_s: float | None) -> Wait[Lease]:
        """Wait for a lease that excludes the devices in `keys`.

        If the host has too few other devices for the request, allow the devices in `keys` again, one by one,
        starting from the last.
        """
        for count in range(len(keys), 0, -1):
            with suppress(Unsatisfiable):
                exclude = (*self._request.exclude, *keys[:count])
                return (yield from ask(self._request._replace(exclude=exclude), timeout_s))
        return (yield from ask(self._request, timeout_s))

    def names(self, keys: Sequence[str]) -> str:
        return ", ".join(sorted(self._names[key] for key in keys))

    def summary(self) -> list[str]:
        """Return a line for each device that seems to kill its jobs."""
        return [
            f"{self._names[key]} may be faulty: {_evidence(streak)}; to leave it out, add --exclude {key}"
            for key, streak in self._suspects.named_in_summary().items()
        ]


def _name(device: Device) -> str:
    return f"{device.backend} {device.index}" + (f" (part {device.part})" if device.part else "")


def _evidence(streak: Streak) -> str:
    failed = plural(len(streak.tasks), "job")
    return f"{failed} in a row failed on it, while {streak.successes_elsewhere} succeeded on other devices"
