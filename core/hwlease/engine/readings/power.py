"""Power samples that all the jobs of one user share, since a sample costs a call to a vendor's tool."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hwlease._base import waits
from hwlease._base.entry_points import EntryPoint
from hwlease.engine.readings.shared import (
    Variables,
    are_same,
    installation_identity,
    values_of,
    view_identity,
)
from hwlease.engine.store.directory import Store
from hwlease.engine.store.private_files import PrivateFile
from hwlease.framework.probing import variables_looked_up
from hwlease.host import Host, probe_timeout
from hwlease.records import Sensor

Answers = dict[str, float | str]
"""Each sensor's raw value by its id, or a string that says why there is none."""

_FIRST_SAMPLE_AGE_S = 0.25
"""A job's first sample is at most this old, since an older sample would show the previous job's power."""


class _Sample(NamedTuple):
    """One reading of all the sensors, with the monotonic times at which it began and ended."""

    answers: Answers
    began: float
    ended: float
    variables: Variables


class SharedPower:
    """Reads one backend's power sensors from inside a probe, or reuses another job's latest sample.

    Args:
        entry_point: The backend's plugin.
        environ: The environment that the plugin sees.
        sensors: All of the backend's shared sensors, including those of other jobs' devices.
    """

    def __init__(
        self, entry_point: EntryPoint, environ: Mapping[str, str], sensors: Sequence[Sensor]
    ) -> None:
        self._environ, self._sensors = environ, sensors
        ids = sorted((sensor.id, sensor.devices, sensor.addresses, sensor.scale) for sensor in sensors)
        identity = f"power {installation_identity(entry_point, environ)} {view_identity()} {ids!a}"
        self._file = PrivateFile(Store(environ), identity)
        self._oldest_s = _FIRST_SAMPLE_AGE_S
        self.took_s = 0.0
        """How long the driver took for the latest sample in which at least one sensor answered."""

    def sample(self, host: Host, read: Callable[[Sequence[Sensor]], Answers]) -> Answers:
        """Return a sample that is at most one interval old. `read` asks the driver, through `host`."""
        since = time.monotonic() - self._oldest_s
        self._oldest_s = min(sensor.interval_s for sensor in self._sensors)

        def find() -> _Sample | None:
            saved: _Sample | None = self._file.load()
            is_usable = saved and saved.ended > since and are_same(saved.variables, self._environ)
            return saved if is_usable else None

        def take() -> _Sample:
            began, answers = time.monotonic(), read(self._sensors)
            variables = values_of(variables_looked_up(host), self._environ)
            taken = _Sample(answers, began, time.monotonic(), variables)
            self._file.save(taken)
            return taken

        patience_s = probe_timeout(self._environ)
        sample = waits.run(self._file.share(find, lambda: waits.call(take), patience_s, host.report_progress))
        if not all(isinstance(answer, str) for answer in sample.answers.values()):
            self.took_s = sample.ended - sample.began
        return sample.answers
