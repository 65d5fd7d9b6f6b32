"""Measuring the energy of one job."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from hwlease.engine.energy.plan import SensorPlan
from hwlease.engine.energy.result import Energy
from hwlease.framework.probe import ProbeCache
from hwlease.host import Host

if TYPE_CHECKING:
    from hwlease.engine.energy.cpu_use import CpuUse
    from hwlease.engine.energy.sampler import Sampler, Snapshot

START_TIMEOUT_S = 0.25
"""The longest that a job waits for its counters' first readings."""
END_TIMEOUT_S = 0.5
"""The longest that a job's report waits for the last readings."""


class JobMeter:
    """Measures one job's energy. A sensor that fails or hangs never raises an error or holds up the job.

    Every sensor is read in a probe, even a file, because a thread that is stuck in a driver would keep the
    launcher from exiting. The constructor starts the probes. It starts no thread, so the caller may still
    fork safely until it calls `start()`.
    """

    def __init__(self, plan: SensorPlan, probes: ProbeCache) -> None:
        self._plan = plan
        self._sampler: Sampler | None = None
        self._start: Snapshot | None = None
        self._cpu_use: CpuUse | None = None
        self._failure = "the job did not start"
        if plan.readable:
            try:
                from hwlease.engine.energy import sampler

                self._sampler = sampler.Sampler(plan, probes)
            except Exception as error:
                self._failure = f"the meter did not start: {error}"

    def start(self) -> None:
        """Take the first readings. Call this just before the job starts."""
        if self._sampler:
            try:
                self._sampler.start()
                self._start = self._sampler.snapshot(START_TIMEOUT_S, await_power=False)
                if any(scope == "lease" and not s.devices for s, scope in self._plan.scopes.items()):
                    from hwlease.engine.energy.cpu_use import CpuUse

                    self._cpu_use = CpuUse(Host(self._plan.environ), self._plan.cpus)
            except Exception as error:
                self._failure = f"the meter did not start: {error}"

    def finish(self, job_cpu_s: float | None = None) -> Energy:
        """Take the last readings, end the probes, and return the energy used since `start()`.

        If the leased CPUs worked much longer than `job_cpu_s`, other processes ran on them too. The energy of
        their packages then counts as shared.
        """
        sampler, self._sampler = self._sampler, None
        try:
            if sampler and self._start:
                end = sampler.snapshot(END_TIMEOUT_S)
                shared = sampler.used_from_outside(self._start, end)
                if self._cpu_use and job_cpu_s is not None and self._cpu_use.exceeds(job_cpu_s):
                    shared |= {(s.backend, s.id) for s in self._plan.scopes if not s.devices}
                return self._plan.energy(sampler.between(self._start, end), shared)
        except Exception as error:
            self._failure = f"the meter failed: {error}"
        finally:
            if sampler:
                with suppress(Exception):
                    sampler.close()
        return self._plan.energy({(s.backend, s.id): (None, self._failure) for s in self._plan.readable})
