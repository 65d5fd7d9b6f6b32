"""Groups of sensors that are read together. The sampler's lock guards every method."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease._base.waits import poll_readable
from hwlease.engine.energy import totals
from hwlease.engine.energy.outsiders import LeaseMembers
from hwlease.engine.energy.readers import VALUE_BYTES, Answer, SensorFile, answer_requests
from hwlease.errors import Error, Shortage
from hwlease.framework.probe import Probe
from hwlease.host import Host, probe_timeout

if TYPE_CHECKING:
    from hwlease._base.channel import Channel
    from hwlease.engine.energy.plan import SensorPlan
    from hwlease.framework.probe import ProbeCache
    from hwlease.records import Sensor

SHORTEST_INTERVAL_S = 0.01
"""The lower limit on a sensor's interval, so that a plugin cannot make the sampler use a whole core."""
RESTART_PAUSE_S = 5
"""How long to wait before replacing a failed probe, so that a broken driver is not loaded in a tight loop."""
_FINISH_S = 0.02
"""How long a job waits for a kept probe to finish the previous job's work, before it starts a new probe."""


class SensorGroup:
    """The totals of sensors that are read together, at the shortest of their intervals."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self.totals = [totals.total_for(sensor) for sensor in sensors]
        self.counters = [each for each in self.totals if isinstance(each, totals.CounterTotal)]
        self.interval_s = max(min((s.interval_s for s in sensors), default=math.inf), SHORTEST_INTERVAL_S)
        self.due = 0.0
        """When the sampler's thread must next read this group, or give up on its probe, or restart it."""

    def _record(self, answers: Iterable[Answer]) -> None:
        at = totals.now()
        for energy_total, answer in zip(self.totals, answers, strict=True):
            if isinstance(answer, str):
                energy_total.miss(answer)
            else:
                energy_total.add(answer, at)
        self.due = at + self.interval_s

    def _record_failure(self, why: str) -> None:
        for energy_total in self.totals:
            energy_total.miss(why)


class FileGroup(SensorGroup):
    """Counters in files. The thread that takes a snapshot reads them itself, without a probe."""

    def __init__(self, host: Host, sensors: Sequence[Sensor]) -> None:
        super().__init__(sensors)
        self._files = [SensorFile(host, str(sensor.path)) for sensor in sensors]
        self._healthy: list[tuple[totals.CounterTotal, int]] | None = None
        """Each total with its file's descriptor, or None unless the last `read()` could read every file."""

    def read(self) -> None:
        """Read every counter, and handle wraps, failed reads and files that have vanished."""
        self._healthy = None
        self._record([file.read() for file in self._files])
        if not any(energy_total.gap for energy_total in self.totals):
            fds = [file.descriptor.fd for file in self._files if file.descriptor]
            self._healthy = list(zip(self.counters, fds, strict=True))

    def states(self, at: float) -> list[totals.State]:
        """Read every counter, and return the state of each total.

        This is most of what a window costs, so the usual case is written inline: every file is readable and
        no counter has wrapped, jumped or frozen. Any other case falls back on `read()`.
        """
        if self._healthy is not None and at < self.due:
            states: list[totals.State] = []
            try:
                for energy_total, fd in self._healthy:
                    raw = int(os.pread(fd, VALUE_BYTES, 0))
                    if not energy_total.raw <= raw <= energy_total.ordinary_up_to:
                        break
                    energy_total.total += raw - energy_total.raw
                    energy_total.raw = raw
                    states.append((energy_total.total, energy_total.loss, None))
                else:
                    return states
            except (OSError, ValueError):
                pass
        self.read()
        return [energy_total.state(at) for energy_total in self.totals]

    def close(self) -> None:
        for file in self._files:
            file.close()


class ProbeGroup(SensorGroup):
    """One backend's sensors, read by a probe that has at most one request at a time."""

    def __init__(
        self, plan: SensorPlan, sensors: Sequence[Sensor], probes: ProbeCache, restarts: bool
    ) -> None:
        super().__init__(sensors)
        self._backend = sensors[0].backend
        members = LeaseMembers(plan.holder_pid, plan.lease_id)
        own_devices = {index for each in sensors if plan.scopes[each] == "lease" for index in each.devices}
        costly = [each for each in plan.costly if each.backend == self._backend]
        self._arguments = (
            plan.entry_points[self._backend],
            plan.environ,
            sensors,
            costly,
            members,
            own_devices,
        )
        self._checked_at = -math.inf
        """When the probe last checked for processes outside the lease."""
        self._probes, self._restarts = probes, restarts
        self._timeout_s = probe_timeout(plan.environ) if restarts else math.inf
        self.probe: Probe | None = None
        self._asked_at: float | None = None
        """When the unanswered request was sent, or None if there is none."""
        self._fresh_as_of = -math.inf
        """When the latest answered request was sent. The totals are at least as recent as this."""
        self._is_healthy = False
        """Whether the probe's latest answer had a value for every sensor."""
        self._start_probe()

    def _start_probe(self) -> None:
        try:
            self.probe = self._probes.get_or_start(self._backend, answer_requests, *self._arguments)
        except (OSError, Error) as error:
            self._give_up(f"no process could be started to read it: {error}")

    def is_behind(self, moment: float) -> bool:
        """Return whether a snapshot that began at `moment` must still wait for this group's probe.

        Counters must have been read since that moment. For power, any earlier sample is enough.
        """
        return bool(self.probe) and self._fresh_as_of < (moment if self.counters else 0)

    def ask(self) -> float:
        """Send a request unless the last is still unanswered. Return when the pending request was sent."""
        assert self.probe
        if self._asked_at is None:
            self._asked_at = totals.now()
            self.due = self._asked_at + self._timeout_s
            self.probe.channel.send(None)
        return self._asked_at

    def handle_deadline(self) -> None:
        """Act when `due` has passed: give up on a silent probe, or else ask for the next reading.

        A probe that was given up earlier is replaced first.
        """
        if self._asked_at is not None:
            self._give_up(f"no answer in {self._timeout_s:g} s")
        elif not self.probe:
            self._start_probe()
        if self.probe:
            self.ask()

    def receive(self) -> None:
        """Add the probe's answers to the totals. Call this when its channel is readable."""
        assert self.probe
        try:
            message = self.probe.channel.receive()
        except EOFError:
            self._give_up("the process that read it crashed")
            return
        except Shortage as shortage:
            self._give_up(f"no process could be started to read it: {shortage}")
            return
        match message:
            case "answers", answers:
                self._record(answers)
                self._is_healthy = not any(isinstance(answer, str) for answer in answers)
                self._fresh_as_of, self._asked_at = self._asked_at or self._fresh_as_of, None
            case "driver_took", seconds:
                for energy_total in self.totals:
                    if isinstance(energy_total, totals.SampledTotal):
                        energy_total.allow_for_slow_driver(seconds)
            case "used_from_outside", indices:
                self._record_outside_use(indices)
            case None if self._asked_at is not None:
                # The plugin has called `host.report_progress`, so the probe gets its whole time again.
                self.due = totals.now() + self._timeout_s

    def _record_outside_use(self, indices: set[int]) -> None:
        """Update each sensor's `outside_use`. `indices` are the devices that have an outside process now.

        Checks are seconds apart, so assume that an outside process came just after the previous check, and
        stays until a check no longer finds it.
        """
        earlier, self._checked_at = self._checked_at, totals.now()
        for energy_total in self.totals:
            first, last = energy_total.outside_use
            if indices.intersection(energy_total.sensor.devices):
                energy_total.outside_use = min(first, earlier), math.inf
            else:
                energy_total.outside_use = first, min(last, self._checked_at)

    def _give_up(self, why: str) -> None:
        self._is_healthy = False
        self.close()
        self._record_failure(why)
        self.due = totals.now() + RESTART_PAUSE_S if self._restarts else math.inf

    def close(self) -> None:
        """End the probe, unless it works well and may be kept for the next job."""
        if self.probe and self._is_healthy and self._asked_at is None and not self._restarts:
            self.probe.channel.send("finish")
            self.probe.is_idle = _has_finished
            self._probes.put(self._backend, self.probe)
        elif self.probe:
            self.probe.close()
        self.probe = self._asked_at = None


def _has_finished(channel: Channel) -> bool:
    """Discard a kept probe's messages from its last job, and return whether it finishes in time.

    The probe may still be busy looking for processes outside that job's lease.
    """
    deadline = totals.now() + _FINISH_S
    with suppress(EOFError, Shortage):
        while poll_readable([channel.fd], deadline - totals.now()):
            if channel.receive() == "finished":
                return True
    return False
