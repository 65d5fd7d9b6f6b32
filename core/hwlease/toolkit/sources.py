"""Reading hardware from the first source that answers. A source is usually the vendor's library or tool."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Protocol, TypeVar

from hwlease._base import log
from hwlease.errors import DriverError
from hwlease.host import Host, ToolTimeout
from hwlease.records import Device, Link, Sensor

T = TypeVar("T", bound=Sized)


class Missing(DriverError):
    """A source is not installed. `first_source` raises this only if every source is missing."""


def first_source(host: Host, *readers: Callable[[Host], T]) -> T:
    """Ask each source in turn, and return the first answer that is not empty.

    A source that raises `DriverError` is passed over. If a later one answers, the error becomes a note for
    `hwlease doctor`. `HWLEASE_DEBUG=1` logs what came of each source that was asked.

    Args:
        host: The host that the hook was given.
        *readers: One function for each source, the best first. Each takes the host.

    Returns:
        The first answer that is not empty. An empty answer is returned only if every other source is empty or
            missing too.

    Raises:
        Missing: Every source is missing.
        DriverError: A source is broken and no other source has an answer. The error then has every source's
            message. If a tool times out, its error is raised at once and no further source is asked.
    """
    failures: list[DriverError] = []
    empty_answers: list[T] = []
    for read in readers:
        try:
            answer = read(host)
        except ToolTimeout as timeout:
            # A tool that hangs has used nearly all of HWLEASE_PROBE_TIMEOUT, so the probe would be killed
            # while it asked the next source.
            _log_outcome(read, f"timed out, so no other source is tried: {timeout}")
            raise
        except DriverError as error:
            _log_outcome(read, f"is passed over: {error}")
            failures.append(error)
            continue
        if len(answer):
            _log_outcome(read, "answered")
            for failure in failures:
                host.note(str(failure))
            return answer
        _log_outcome(read, "is passed over: its answer is empty")
        empty_answers.append(answer)

    any_broken = not all(isinstance(failure, Missing) for failure in failures)
    if empty_answers and not any_broken:
        return empty_answers[0]
    # Put broken sources first: "the driver is not loaded" helps more than "the tool is not installed".
    failures.sort(key=lambda failure: isinstance(failure, Missing))
    fix = next((failure.fix for failure in failures if failure.fix), None)
    error_type = Missing if failures and not any_broken else DriverError
    raise error_type("; ".join(dict.fromkeys(map(str, failures))), fix)


def _log_outcome(reader: object, outcome: str) -> None:
    """Log what came of asking a source, which is named by its function's module and name."""
    if not log.is_logged(__name__):
        return
    while isinstance(reader, partial):
        reader = reader.func
    # An instance with a `__call__` method has no name, so its class's name is used.
    name = getattr(reader, "__qualname__", type(reader).__qualname__)
    log.debug(__name__, f"source {getattr(reader, '__module__', None)}.{name} {outcome}")


class _Source(Protocol):
    """The functions that `Sources` calls on each source."""

    def devices(self, host: Host) -> list[Device]: ...
    def links(self, host: Host, devices: Sequence[Device]) -> list[Link]: ...
    def sensors(self, host: Host, devices: Sequence[Device]) -> list[Sensor]: ...
    def read_energy(self, host: Host, sensors: Sequence[Sensor]) -> dict[str, float]: ...


class Sources:
    """A plugin's ways of reading its hardware. Each method asks them in turn, as `first_source` does.

    Args:
        *sources: The sources, the best first. A source is a module, or any other object, with functions that
            have the names and parameters of this class's four methods.
    """

    def __init__(self, *sources: _Source) -> None:
        self._sources = sources

    def devices(self, host: Host) -> list[Device]:
        """Return the devices, as the answer to `hwlease_enumerate`."""
        return first_source(host, *(source.devices for source in self._sources))

    def links(self, host: Host, devices: Sequence[Device]) -> list[Link]:
        """Return the links between `devices`, as the answer to `hwlease_links`."""
        return first_source(host, *(partial(source.links, devices=devices) for source in self._sources))

    def sensors(self, host: Host, devices: Sequence[Device]) -> list[Sensor]:
        """Return the sensors of `devices`, as the answer to `hwlease_energy`."""
        return first_source(host, *(partial(source.sensors, devices=devices) for source in self._sources))

    def read_energy(self, host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
        """Return the reading of each of `sensors` by its id, as the answer to `hwlease_read_energy`."""
        return first_source(host, *(partial(source.read_energy, sensors=sensors) for source in self._sources))
