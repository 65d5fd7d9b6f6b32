"""One line of the history: the fields of a report that listings use, with their types checked."""

from __future__ import annotations

import json
import math
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from hwlease.engine.pool import is_success, without_placeholders

_LARGEST_AMOUNT = 1e18
"""A number this large can only be damage. Refusing it keeps the totals finite, as JSON requires."""
_LATEST_TIME = 253_370_000_000
"""A Unix time late in the year 9998. Converting a later or a negative time to local time can fail."""

Amount = Annotated[float, msgspec.Meta(ge=0, lt=_LARGEST_AMOUNT)]

DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, msgspec.MsgspecError)
"""The errors that reading a damaged line can raise."""


class NewerFormat(Exception):
    """The line was written by a later release, in a format that this one cannot read."""


class _Device(msgspec.Struct, frozen=True, gc=False):
    key: str
    backend: str = ""
    memory_total_mib: Amount | None = None


class _Sensor(msgspec.Struct, gc=False):
    id: str = ""
    backend: str = ""
    joules: Amount | None = None
    in_total: bool = True
    method: str = "counter"
    scope: str = "lease"
    fault: str | None = None


class _Energy(msgspec.Struct, gc=False):
    lease_j: Amount | None
    complete: bool = True
    missing: tuple[str, ...] = ()
    sensors: tuple[_Sensor, ...] = ()

    def own_sensors(self) -> list[_Sensor]:
        """Return the sensors that make up `lease_j`."""
        return [sensor for sensor in self.sensors if sensor.scope == "lease" and sensor.in_total]

    def is_estimate(self, own: list[_Sensor] | None = None) -> bool:
        """Return whether any of `lease_j` comes from power samples.

        A caller that already has the result of `own_sensors()` may pass it as `own`.
        """
        for sensor in own or self.own_sensors():
            if sensor.method == "sampled" and sensor.joules is not None:
                return True
        return False

    def is_lower_bound(self, own: list[_Sensor] | None = None) -> bool:
        """Return whether `lease_j` misses some of the energy of the lease's own devices or CPUs.

        A report can be incomplete while its `lease_j` is exact: for example, if the only missing sensor
        measures CPUs that the job shared with other jobs.
        """
        if self.complete:
            return False
        for part in self.missing:
            if not part.startswith("CPU packages:") and not self._is_of_shared_sensor(part):
                return True
        return not (self.missing and (own or self.own_sensors()))

    def _is_of_shared_sensor(self, missing: str) -> bool:
        return any(
            sensor.scope != "lease" and missing.startswith(f"{sensor.id} (") for sensor in self.sensors
        )


class Outline(msgspec.Struct, kw_only=True, gc=False):
    """The fields that `--since` and `--name` test. They are quicker to read than a whole `HistoryEntry`."""

    schema: Literal[0, 1]
    started: str
    started_ms: Annotated[int, msgspec.Meta(ge=0, lt=1000)] | None = None
    """The milliseconds that `started` leaves out. The first release did not write them."""
    wall_s: Amount
    name: str | None
    found_lost: str | None = None
    """When hwlease noticed that the job was lost. The job may have run until that time."""

    def start_time(self) -> float:
        """Return the Unix time of the job's start. Raises ValueError if `started` is no usable date."""
        seconds = _unix_time(self.started)
        return seconds + self.started_ms / 1000 if self.started_ms else seconds

    def end_time(self) -> float:
        """Return the Unix time of the job's end, or infinity if `started` is no usable date."""
        try:
            return _unix_time(self.found_lost) if self.found_lost else self.start_time() + self.wall_s
        except DAMAGE:
            return math.inf


class HistoryEntry(Outline, kw_only=True, gc=False):
    """One finished job. The fields are keys of its report."""

    id: str | None
    parent: str | None = None
    host: str
    command: tuple[str, ...]
    exit_code: int
    ended: str = "exit"
    waited_s: Any = 0
    """None if the job was lost before it started. The value is not otherwise used, so its type is free."""
    signal: Annotated[int, msgspec.Meta(ge=0, lt=256)] | None = None
    devices: tuple[_Device, ...]
    memory_mib: Amount | None = None
    memory_fraction: Amount | None = None
    """The size of a share on a device whose memory is unknown, where `memory_mib` is None."""
    energy: _Energy
    stopped_by: str | None = None
    stop_reason: str | None = None

    @property
    def device_count(self) -> float:
        """How many devices the job had. A share of a quarter of a device's memory counts as 0.25."""
        if not (share_mib := self.memory_mib):
            return len(self.devices) * min(1, self.memory_fraction or 1)
        return sum(min(1.0, share_mib / (device.memory_total_mib or share_mib)) for device in self.devices)

    @property
    def succeeded(self) -> bool:
        return is_success(self.ended, self.exit_code)

    @property
    def is_lost(self) -> bool:
        """Whether the job's supervisors vanished, so that its `wall_s` is only a placeholder."""
        return self.ended == "lost"

    @property
    def device_hours(self) -> float:
        return self.device_count * self.wall_s / 3600


read_outline = msgspec.json.Decoder(Outline).decode
_read_entry = msgspec.json.Decoder(HistoryEntry).decode


def read_entry(line: bytes) -> HistoryEntry:
    """Return the job on a line. Raises `NewerFormat`, or one of the errors in `DAMAGE`."""
    try:
        if line.isascii():
            return _read_entry(line)
    except DAMAGE:
        pass
    # Fall back to the standard library's decoder, which also reads a byte-order mark and lone surrogates. A
    # command line that is not UTF-8 is stored with lone surrogates, and msgspec refuses them.
    report = _DECODER.decode(line.decode("utf-8-sig"))
    if isinstance(report["schema"], int) and report["schema"] > 1:
        raise NewerFormat
    return msgspec.convert(report, HistoryEntry)


def report_json(line: bytes) -> str:
    """Return the whole report on a line that `read_entry` accepts, as JSON in ASCII."""
    if line.isascii() and b'"lost"' not in line:
        return line.decode().strip()
    return json.dumps(without_placeholders(json.loads(line)))


def _unix_time(date: str) -> float:
    if not 0 <= (seconds := datetime.fromisoformat(date).timestamp()) < _LATEST_TIME:
        raise ValueError(date)
    return seconds


def _finite(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST_AMOUNT:
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
