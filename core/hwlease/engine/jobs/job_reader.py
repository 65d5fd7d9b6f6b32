"""Taking the readings that a job's watcher is given.

Drivers are called in probes, so a watcher can finish even if a driver hangs. All of a user's watchers share
their readings of the devices, so ten watchers cause no more driver calls than one watcher.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from hwlease._base.channel import Channel
from hwlease._base.children import DirectForker
from hwlease._base.entry_points import EntryPoint
from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.energy.plan import SensorPlan
from hwlease.engine.jobs.device_use import JobProcesses, holders_inside, unread
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.readings.shared import SharedBackend, SharedReading
from hwlease.errors import Shortage
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probe import Probe, ProbeCache
from hwlease.framework.probing import load_in_probe
from hwlease.host import probe_timeout
from hwlease.records import Device, Sensor
from hwlease.watching import JobReading

_PAUSE_PER_SECOND_OF_READING = 5
"""Readings are at least this many times as far apart as one reading takes.

Some vendors' tools serve one caller at a time, so constant watching would delay requests for leases.
"""
_POWER_TIMEOUT_S = 1.0
_RARELY_S = 60.0

_forker = DirectForker()
"""All jobs of a batch share this forker, which reaps the probes of earlier jobs when it starts a probe."""


class JobReader:
    """Reads one job's devices, and with `power` its sensors. `began` is the job's monotonic start time."""

    def __init__(self, spec: JobSpec, keeper_pid: int, began: float, power: bool) -> None:
        self._leased, self._began, environ = spec.report.devices, began, spec.hook_environ
        self._store = spec.store
        self._processes = JobProcesses(keeper_pid, lambda: holders_inside(spec.store, spec.lease_id))
        timeout_s = probe_timeout(environ)
        self._backends = {
            each.name: _Source(timeout_s, _answer_with_devices, each, environ)
            for each in spec.watched_backends
        }
        self._last_began = dict.fromkeys(self._backends, began)
        self._reading_took_s = 0.0
        self._sensors = list(spec.energy.scopes) if power else []
        self._power = None
        if power and spec.energy.readable:
            self._power = _Source(timeout_s, _answer_with_power, spec.energy)
            with suppress(Shortage):  # The first reading needs the counters' values at the job's start.
                self._power.start()

    def pause_s(self, interval_s: float) -> float:
        """Return the time from one reading to the next, for a watcher that would like `interval_s`."""
        return max(interval_s, _PAUSE_PER_SECOND_OF_READING * self._reading_took_s)

    def read(self, interval_s: float) -> Wait[JobReading]:
        """Wait for a new reading, which may come from another job's watcher."""
        oldest = time.monotonic() - self.pause_s(interval_s)
        questions = [
            source.ask(max(oldest, math.nextafter(self._last_began[name], math.inf)))
            for name, source in self._backends.items()
        ]
        if self._power:
            questions.append(self._power.ask("power"))
        answers = yield from together(questions, enough=len(questions))
        listed, faults = self._merge({name: answers[at] for at, name in enumerate(self._backends)})
        watts = answers.get(len(self._backends))
        leased = [listed.pop(device.key, None) for device in self._leased]
        others = (use for use in map(self._processes.use_of, listed.values()) if use.job_pids)
        return JobReading(
            time_s=round(time.monotonic() - self._began, 3),
            devices=tuple(
                self._processes.use_of(now) if now else unread(at_grant)
                for now, at_grant in zip(leased, self._leased, strict=True)
            ),
            outside=tuple(use for use in others if not self._processes.has_own_lease(use, self._store)),
            power_w={each: watts.get(each) if isinstance(watts, dict) else None for each in self._sensors},
            fault="; ".join(faults) or None,
        )

    def _merge(self, answers: Mapping[str, SharedReading | Exception]) -> tuple[dict[str, Device], list[str]]:
        """Return the devices of the backends that have answered, by their keys, and the others' faults."""
        listed: dict[str, Device] = {}
        faults, self._reading_took_s = [], 0.0
        for name, answer in answers.items():
            if isinstance(answer, SharedReading):
                self._last_began[name] = answer.began
                self._reading_took_s = max(self._reading_took_s, answer.ended - answer.began)
            outcome = answer.outcome if isinstance(answer, SharedReading) else answer
            if isinstance(outcome, Exception):
                faults.append(f"{name}: {outcome}")
            else:
                listed |= {device.key: device for device in outcome.devices}
        return listed, faults

    def close(self) -> None:
        for source in filter(None, (*self._backends.values(), self._power)):
            source.close()


class _Source:
    """A probe that answers questions. It is started on first use, and again after it has crashed or hung."""

    def __init__(self, timeout_s: float, task: Callable[..., None], *arguments: Any) -> None:
        self._timeout_s, self._task, self._arguments = timeout_s, task, arguments
        self._probe: Probe | None = None

    def start(self) -> Channel:
        self._probe = self._probe or Probe(_forker, self._task, *self._arguments)
        return self._probe.channel

    def ask(self, question: object) -> Wait[Any]:
        """Wait for the answer, or else for an exception that says why there is none."""
        try:
            channel = self.start()
            channel.send(question)
            while (yield Sleep([channel.fd], self._timeout_s)):
                # A probe sends None to show that it is still making progress, which restarts the timeout.
                if (answer := channel.receive()) is not None:
                    return answer
            fault = f"no answer in {self._timeout_s:g} s"
        except (EOFError, Shortage) as error:
            fault = str(error) or "its process crashed or exited before it answered"
        self.close()
        return PluginFailure(fault)

    def close(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None


def _answer_with_devices(channel: Channel, entry_point: EntryPoint, environ: Mapping[str, str]) -> None:
    """Reply to each monotonic time with a reading that began at or after it."""
    backend = SharedBackend(entry_point, environ)
    while True:
        since = channel.receive()
        try:
            channel.send(backend.reading_in_probe(*load_in_probe(entry_point, environ, channel), since))
        except PluginFailure as failure:
            channel.send(failure)


def _answer_with_power(channel: Channel, plan: SensorPlan) -> None:
    """Reply to each message with every sensor's mean watts since the previous message."""
    from hwlease.engine.energy.sampler import Sampler

    scopes = {_read_only_as_needed(sensor): scope for sensor, scope in plan.scopes.items()}
    with closing(Sampler(plan._replace(scopes=scopes), ProbeCache(DirectForker()))) as sampler:
        sampler.start()
        earlier = sampler.snapshot(_POWER_TIMEOUT_S, await_power=False)
        while True:
            channel.receive()
            later = sampler.snapshot(_POWER_TIMEOUT_S)
            outcomes, seconds = sampler.between(earlier, later), later[0] - earlier[0]
            watts: dict[Sensor, float] = {}
            for sensor in plan.readable:
                joules, fault = outcomes[sensor.backend, sensor.id]
                if joules is not None and not fault:
                    watts[sensor] = round(joules / seconds, 3)
            channel.send(watts)
            earlier = later


def _read_only_as_needed(sensor: Sensor) -> Sensor:
    """Return the sensor with a long interval if it is a counter that never wraps, to save driver calls."""
    return sensor.replace(interval_s=_RARELY_S) if sensor.method == "counter" and not sensor.range else sensor
