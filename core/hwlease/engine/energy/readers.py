"""Reading a sensor's raw value, either from a file that stays open or from a plugin inside a probe."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.signals import survive_ending_signals
from hwlease.engine.energy.outsiders import LeaseMembers, OutsiderWatch
from hwlease.errors import Shortage
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probing import load_in_probe
from hwlease.host import Host

if TYPE_CHECKING:
    from hwlease._base.channel import Channel
    from hwlease._base.entry_points import EntryPoint
    from hwlease.engine.readings.shared import SharedReading
    from hwlease.framework.plugin import Plugin
    from hwlease.records import Sensor

VALUE_BYTES = 32
"""How much of a sensor's file is read. A 64-bit counter has at most 20 digits."""

Answer = float | str
"""A raw value, or a string that says why there is none."""


class SensorFile:
    """A sensor's file, which holds one integer.

    It stays open between reads, and is opened again after a failure. A RAPL zone, for example, vanishes when
    its package's CPUs go offline and comes back with them.
    """

    def __init__(self, host: Host, path: str) -> None:
        self._path, self._real_path = path, host.path(path)
        self.descriptor: CloseOnForkFd | None = None

    def read(self) -> Answer:
        try:
            if self.descriptor and os.fstat(self.descriptor.fd).st_nlink == 0:
                self.close()
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            self.descriptor = self.descriptor or CloseOnForkFd.open(
                self._real_path, os.O_RDONLY | os.O_NONBLOCK
            )
            return int(os.pread(self.descriptor.fd, VALUE_BYTES, 0))
        except OSError as error:
            self.close()
            return f"cannot read {self._path}: {error.strerror}"
        except ValueError:
            return f"{self._path} does not hold an integer"

    def close(self) -> None:
        if self.descriptor:
            self.descriptor.close()
        self.descriptor = None


def answer_requests(
    channel: Channel,
    entry_point: EntryPoint,
    environ: Mapping[str, str],
    sensors: Sequence[Sensor],
    costly: Sequence[Sensor],
    members: LeaseMembers,
    own_devices: set[int],
) -> None:
    """Run in a probe, and reply to each request with one answer for each sensor, until it is told "finish".

    The samples of the sensors in `costly` are shared among all of this user's jobs. From time to time the
    probe also reports which of the device indices in `own_devices` have a process from outside the lease.
    """
    survive_ending_signals()  # The last reading is taken after the job has ended.
    files = {sensor.id: SensorFile(Host(environ), sensor.path) for sensor in sensors if sensor.path}
    shared = [sensor for sensor in sensors if sensor in costly]
    unshared = [sensor for sensor in sensors if not sensor.path and sensor not in shared]
    load = partial(load_in_probe, entry_point, environ, channel)
    addresses = dict(pair for each in sensors for pair in zip(each.devices, each.addresses, strict=False))
    watched = {index: addresses.get(index) for index in own_devices}
    watch = OutsiderWatch(members, watched, partial(_list_devices, load))
    if shared:
        from hwlease.engine.readings.power import SharedPower

        power = SharedPower(entry_point, environ, costly)

    def read(asked: Sequence[Sensor]) -> dict[str, Answer]:
        try:
            return _read_from_plugin(*load(), asked)
        except (PluginFailure, Shortage) as fault:
            return {sensor.id: str(fault)[:500] for sensor in asked}

    while channel.receive() != "finish":
        answers = {sensor_id: file.read() for sensor_id, file in files.items()}
        if unshared:
            answers |= read(unshared)
        if shared:
            try:
                answers |= power.sample(load()[1], read)
                channel.send(("driver_took", power.took_s))
            except PluginFailure:  # The plugin cannot be loaded, and `read` says so for each sensor.
                answers |= read(shared)
        channel.send(("answers", [answers[sensor.id] for sensor in sensors]))
        if (used_from_outside := watch.check_if_due()) is not None:
            channel.send(("used_from_outside", used_from_outside))
    for file in files.values():
        file.close()
    channel.send("finished")


def _list_devices(load: Callable[[], tuple[Plugin, Host]], since: float) -> SharedReading:
    from hwlease.engine.readings.shared import SharedBackend

    plugin, host = load()
    return SharedBackend(plugin.entry_point, dict(host.environ)).reading_in_probe(plugin, host, since)


def _read_from_plugin(plugin: Plugin, host: Host, sensors: Sequence[Sensor]) -> dict[str, Answer]:
    def checked(values: Any) -> dict[str, Answer]:
        if not isinstance(values, Mapping):
            raise TypeError(f"it gave {values!r:.80}; return a dict of raw values by sensor id")
        return {sensor.id: _to_answer(values.get(sensor.id)) for sensor in sensors}

    if not plugin.implements("read_energy"):
        raise PluginFailure(
            f"the sensor has no path, and the {plugin.name} plugin has no hwlease_read_energy"
        )
    return plugin.call("read_energy", checked, host=host, sensors=list(sensors))


def _to_answer(value: Any) -> Answer:
    if value is None:
        return "the driver gave no reading"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return f"the plugin gave {value!r:.80}, which is not a number"
    return int(value) if isinstance(value, numbers.Integral) else float(value)
