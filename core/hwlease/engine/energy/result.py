"""The result of a measurement: the joules that a job or a window used, or why they are unknown."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from hwlease._base.messages import shortened
from hwlease._base.units import format_joules

Scope = Literal["lease", "shared"]
Outcome = tuple[float | None, str | None]
"""A sensor's joules over an interval, and the fault if they are absent or cover only part of it."""
SensorKey = tuple[str, str]
"""A sensor's backend and its id."""
Outcomes = Mapping[SensorKey, Outcome]


class SensorEnergy(NamedTuple):
    """The energy that one sensor measured during a job or a window."""

    id: str
    """The sensor's id within its backend, such as `intel-rapl:0`."""
    name: str
    """The name of the part that it measures, such as `package-0`."""
    joules: float | None
    """The energy, or None if the sensor could not be read."""
    in_total: bool
    """Whether `joules` counts towards the total. It does not if the sensor overlaps another one."""
    method: Literal["counter", "sampled"]
    """`counter` for an energy counter, or `sampled` for an estimate from power readings."""
    scope: Scope
    """`lease` if only this lease could have used the part, and otherwise `shared`."""
    backend: str
    """The backend that provides the sensor."""
    fault: str | None = None
    """Why `joules` is absent, or covers only part of the time."""


class Energy(NamedTuple):
    """The energy of a job, as found in `Report.energy`. A figure that was not measured is None, never 0."""

    total_j: float | None
    """The joules of all measured parts, including their idle power."""
    lease_j: float | None
    """The joules of the parts that only this lease could have used."""
    shared_j: float | None
    """The joules of the parts that other jobs could have used too."""
    complete: bool
    """Whether every part was measured all the time. If not, `missing` or `reason` says why."""
    missing: tuple[str, ...]
    """Each part that is absent from the total for some or all of the time, as `part: why`."""
    sensors: tuple[SensorEnergy, ...]
    """The result of each sensor, including the sensors that are left out of the total."""
    reason: str | None
    """Why `total_j` is None. It is None if there is a total."""

    @classmethod
    def unmeasured(cls, reason: str) -> "Energy":
        """Return a result with no figures. This constructor is internal to hwlease."""
        return cls(None, None, None, False, (), (), reason)

    @classmethod
    def of(cls, sensors: Iterable[SensorEnergy], uncovered: Iterable[tuple[str, str]]) -> "Energy":
        """Add up the sensors. This constructor is internal to hwlease.

        `uncovered` holds the parts that have no sensor, each with the reason.
        """
        sensors = tuple(sensors)
        counted = [sensor for sensor in sensors if sensor.in_total]
        faults = [(f"{sensor.id} ({sensor.name})", sensor.fault) for sensor in counted if sensor.fault]
        faults += uncovered
        total_j = _sum(counted)
        reason = None
        if total_j is None:
            reason = faults[0][1] if faults else "no sensor to read"
        return cls(
            total_j=total_j,
            lease_j=_sum(sensor for sensor in counted if sensor.scope == "lease"),
            shared_j=_sum(sensor for sensor in counted if sensor.scope == "shared"),
            complete=total_j is not None and not faults,
            missing=tuple(f"{part}: {why}" for part, why in faults),
            sensors=sensors,
            reason=reason,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as dicts and lists, in the form of the `energy` block of a JSON report."""
        sensors = [sensor._asdict() for sensor in self.sensors]
        return self._asdict() | {"missing": list(self.missing), "sensors": sensors}

    def summary(self) -> str:
        """Return the text that a job's closing line shows, such as `energy 290.0 J (40.0 J shared)`."""
        if self.total_j is None:
            return f"energy not measured ({_one_line(self.reason or 'no reason given')})"
        notes = []
        if self.shared_j is not None:
            notes.append("shared" if self.lease_j is None else f"{format_joules(self.shared_j)} shared")
        if any(s.in_total and s.method == "sampled" and s.joules is not None for s in self.sensors):
            notes.append("estimated from power samples")
        if self.missing:
            more = f", and {len(self.missing) - 1} more" if len(self.missing) > 1 else ""
            notes.append(f"incomplete: {_one_line(self.missing[0])}{more}")
        return f"energy {format_joules(self.total_j)}" + (f" ({'; '.join(notes)})" if notes else "")


def _sum(sensors: Iterable[SensorEnergy]) -> float | None:
    joules = [sensor.joules for sensor in sensors if sensor.joules is not None]
    return round(sum(joules), 9) if joules else None


def _one_line(text: str) -> str:
    """Return text as one short printable line. A driver's message may hold newlines or escape codes."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return shortened(line, 120)
