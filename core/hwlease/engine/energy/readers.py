"""Getting raw values: from a file that stays open, or from a plugin inside a probe."""

from __future__ import annotations

import errno
import numbers
import os
import signal
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probing import load_in_probe
from hwlease.host import Host

if TYPE_CHECKING:
    from hwlease._base.channel import Channel
    from hwlease._base.entry_points import EntryPoint
    from hwlease.framework.plugin import Plugin
    from hwlease.records import Sensor

VALUE_BYTES = 32


class AfterAbsence(NamedTuple):
    """The first value in a file that had vanished, whose counter may have started afresh."""

    raw: int


Answer = float | AfterAbsence | str
"""A raw value, or why there is none."""


class SensorFile:
    """A file that holds one integer. After a failure it is opened again, since a zone can come back."""

    def __init__(self, host: Host, path: str) -> None:
        self._path, self._real_path = path, host.path(path)
        self.descriptor: CloseOnForkFd | None = None
        self._vanished = False

    def read(self) -> Answer:
        try:
            if self.descriptor and os.fstat(self.descriptor.fd).st_nlink == 0:
                self._vanished = True
                self.close()
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            self.descriptor = self.descriptor or CloseOnForkFd.open(
                self._real_path, os.O_RDONLY | os.O_NONBLOCK
            )
            raw = int(os.pread(self.descriptor.fd, VALUE_BYTES, 0))
        except OSError as error:
            # sysfs gives ENODEV for an open file that has been removed.
            self._vanished |= error.errno in (errno.ENOENT, errno.ENODEV)
            self.close()
            return f"cannot read {self._path}: {error.strerror}"
        except ValueError:
            return f"{self._path} does not hold an integer"
        vanished, self._vanished = self._vanished, False
        return AfterAbsence(raw) if vanished else raw

    def close(self) -> None:
        if self.descriptor:
            self.descriptor.close()
        self.descriptor = None


def answer_requests(
    channel: Channel, entry_point: EntryPoint, environ: Mapping[str, str], sensors: Sequence[Sensor]
) -> None:
    """A probe's whole life: an answer for each sensor whenever it is asked."""
    # A batch system signals every process of a job, and the last reading is still to be taken then.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    files = {sensor.id: SensorFile(Host(environ), sensor.path) for sensor in sensors if sensor.path}
    hooked = [sensor for sensor in sensors if not sensor.path]
    while True:
        try:
            channel.receive()
        except EOFError:
            return
        answers = {sensor_id: file.read() for sensor_id, file in files.items()}
        if hooked:
            try:
                answers |= _ask(*load_in_probe(entry_point, environ), hooked)
            except PluginFailure as fault:
                answers |= {sensor.id: str(fault)[:500] for sensor in hooked}
        channel.send([answers[sensor.id] for sensor in sensors])


def _ask(plugin: Plugin, host: Host, sensors: Sequence[Sensor]) -> dict[str, Answer]:
    def checked(values: Any) -> dict[str, Answer]:
        if not isinstance(values, Mapping):
            raise TypeError(f"it gave {values!r:.80}; return a dict of raw values by sensor id")
        return {sensor.id: _answer(values.get(sensor.id)) for sensor in sensors}

    if not plugin.implements("read_energy"):
        raise PluginFailure(
            f"the sensor has no path, and the {plugin.name} plugin has no hwlease_read_energy"
        )
    return plugin.call("read_energy", checked, host=host, sensors=list(sensors))


def _answer(value: Any) -> Answer:
    if value is None:
        return "the driver gave no reading"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return f"the plugin gave {value!r:.80}, which is not a number"
    return int(value) if isinstance(value, numbers.Integral) else float(value)
