"""Library first, tool second."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Protocol, TypeVar

from hwlease.errors import DriverError
from hwlease.host import Host, ToolTimeout
from hwlease.records import Device, Link, Sensor

T = TypeVar("T", bound=Sized)


class Missing(DriverError):
    """A source is not installed. That matters only if no other source answers."""


def first_source(host: Host, *readers: Callable[[Host], T]) -> T:
    """The first answer that is not empty. A reader that raises `DriverError` is passed over, with a note.

    Fails with every reader's words if none gives anything and one of them is broken, or all are missing.
    """
    failures: list[DriverError] = []
    empty: list[T] = []
    for read in readers:
        try:
            if len(answer := read(host)):
                for failure in failures:
                    host.note(str(failure))
                return answer
            empty.append(answer)
        except ToolTimeout:
            raise  # the deadline is spent
        except DriverError as failure:
            failures.append(failure)
    failures.sort(key=lambda failure: isinstance(failure, Missing))
    if empty and (not failures or isinstance(failures[0], Missing)):
        return empty[0]
    fix = next((failure.fix for failure in failures if failure.fix), None)
    kind = Missing if failures and isinstance(failures[0], Missing) else DriverError
    raise kind("; ".join(dict.fromkeys(map(str, failures))), fix)


class _Source(Protocol):
    def devices(self, host: Host) -> list[Device]: ...
    def links(self, host: Host, devices: Sequence[Device]) -> list[Link]: ...
    def sensors(self, host: Host, devices: Sequence[Device]) -> list[Sensor]: ...
    def read_energy(self, host: Host, sensors: Sequence[Sensor]) -> dict[str, float]: ...


class Sources:
    """A plugin's ways of reading its hardware, the best first. Each question goes through `first_source`.

    A source is a module, or any object, with the four functions that this class has.
    """

    def __init__(self, *sources: _Source) -> None:
        self._sources = sources

    def devices(self, host: Host) -> list[Device]:
        """The answer to `hwlease_enumerate`."""
        return first_source(host, *(source.devices for source in self._sources))

    def links(self, host: Host, devices: Sequence[Device]) -> list[Link]:
        """The answer to `hwlease_links`."""
        return first_source(host, *(partial(source.links, devices=devices) for source in self._sources))

    def sensors(self, host: Host, devices: Sequence[Device]) -> list[Sensor]:
        """The answer to `hwlease_energy`."""
        return first_source(host, *(partial(source.sensors, devices=devices) for source in self._sources))

    def read_energy(self, host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
        """The answer to `hwlease_read_energy`."""
        return first_source(host, *(partial(source.read_energy, sensors=sensors) for source in self._sources))
