"""What a job or a window cost in joules, or why that is not known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from hwlease._base.messages import shortened
from hwlease._base.units import format_joules

Scope = Literal["lease", "shared"]
Outcome = tuple[float | None, str | None]
"""A sensor's joules, and what is wrong with them."""
Outcomes = Mapping[tuple[str, str], Outcome]
"""By backend and sensor id."""


class SensorEnergy(NamedTuple):
    """What one sensor saw."""

    id: str
    name: str
    joules: float | None
    in_total: bool
    method: Literal["counter", "sampled"]
    scope: Scope
    """`lease` when only this job could have used the part."""
    backend: str
    fault: str | None = None
    """Why `joules` is absent, or covers only part of the time."""


class Energy(NamedTuple):
    """The `energy` block of a report. A sum of no readings is None, never 0."""

    total_j: float | None
    lease_j: float | None
    shared_j: float | None
    complete: bool
    missing: tuple[str, ...]
    """Each part that is absent from the total for some or all of the time, as `part: why`."""
    sensors: tuple[SensorEnergy, ...]
    reason: str | None
    """Why `total_j` is None."""

    @classmethod
    def unmeasured(cls, reason: str) -> Energy:
        return cls(None, None, None, False, (), (), reason)

    @classmethod
    def of(cls, sensors: Iterable[SensorEnergy], uncovered: Iterable[tuple[str, str]]) -> Energy:
        """Add up the sensors. `uncovered` holds the parts that have none, each with the reason."""
        sensors = tuple(sensors)
        counted = [sensor for sensor in sensors if sensor.in_total]
        faults = [(f"{sensor.id} ({sensor.name})", sensor.fault) for sensor in counted if sensor.fault]
        faults += uncovered
        total_j = _sum(counted)
        return cls(
            total_j=total_j,
            lease_j=_sum(sensor for sensor in counted if sensor.scope == "lease"),
            shared_j=_sum(sensor for sensor in counted if sensor.scope == "shared"),
            complete=total_j is not None and not faults,
            missing=tuple(f"{part}: {why}" for part, why in faults),
            sensors=sensors,
            reason=None if total_j is not None else faults[0][1] if faults else "no sensor to read",
        )

    def to_dict(self) -> dict[str, Any]:
        sensors = [sensor._asdict() for sensor in self.sensors]
        return self._asdict() | {"missing": list(self.missing), "sensors": sensors}

    def summary(self) -> str:
        """The energy part of a job's closing line."""
        if self.total_j is None:
            return f"energy not measured ({_brief(self.reason or 'no reason given')})"
        remarks = []
        if self.shared_j is not None:
            remarks.append("shared" if self.lease_j is None else f"{format_joules(self.shared_j)} shared")
        if any(s.in_total and s.method == "sampled" and s.joules is not None for s in self.sensors):
            remarks.append("estimated from power samples")
        if self.missing:
            more = f", and {len(self.missing) - 1} more" if self.missing[1:] else ""
            remarks.append(f"incomplete: {_brief(self.missing[0])}{more}")
        return f"energy {format_joules(self.total_j)}" + (f" ({'; '.join(remarks)})" if remarks else "")


def _sum(sensors: Iterable[SensorEnergy]) -> float | None:
    joules = [sensor.joules for sensor in sensors if sensor.joules is not None]
    return round(sum(joules), 9) if joules else None


def _brief(text: str) -> str:
    """A driver's words, fit for one line of a terminal."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return shortened(line, 120)
