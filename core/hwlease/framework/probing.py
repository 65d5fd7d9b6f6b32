"""Reading one backend: asking its plugin for devices, sensors and links, and completing the answers."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from hwlease._base.channel import Channel
from hwlease._base.entry_points import EntryPoint
from hwlease._base.environ import adopt_environ
from hwlease.framework import locality, validation
from hwlease.framework.devices import driver_state, index_name, key_of, stable_names
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.stdout import stop_diverting
from hwlease.host import Host, probe_timeout
from hwlease.records import Device, Link, Sensor

Identities = frozenset[tuple[str, int]]
"""The key and the index of each of a backend's devices.

Links and sensors that were read earlier remain valid for as long as this set is unchanged.
"""


def identities(devices: Sequence[Device]) -> Identities:
    return frozenset((device.key, device.index) for device in devices)


class ReadOptions(NamedTuple):
    """What to read besides the devices."""

    sensors: bool = False
    links: bool = False
    topology: bool = True
    """If this is false the CPUs are a flat list, which spares reading sysfs for each core."""
    links_known_for: Identities | None = None
    """The devices whose links the caller already has. Links are not read if the backend has exactly these."""
    reuse_links: bool = True
    """Whether links that were cached earlier in this boot may be used instead of being read again."""


class BackendReading(NamedTuple):
    """What one backend has reported so far."""

    devices: tuple[Device, ...] = ()
    """The visible devices in the order of the inherited mask, and then the hidden ones."""
    sensors: tuple[Sensor, ...] = ()
    links: tuple[Link, ...] = ()
    has_plugins_links: bool = False
    """False if the plugin's `hwlease_links` gave no link, so that `links` comes from the PCI tree alone."""
    container_files: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """The names of the variables that the plugin looked up, if it ran in a probe."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    lacks_extras: bool = False
    """Whether sensors or links were asked for, and are missing because the driver failed."""
    final: bool = False
    """False if the probe will send a fuller reading."""
    ended: float | None = None
    """The monotonic time at which the probe finished. A busy parent may receive the reading much later."""


def read_backend(plugin: Plugin, host: Host, options: ReadOptions) -> Iterator[BackendReading]:
    """Yield ever fuller readings: first the devices, then the sensors too, and then the links too.

    If the driver hangs while it lists sensors or links, the caller still has the devices.
    """
    has_devices = plugin.implements("enumerate")
    reading = BackendReading()
    if has_devices:
        devices = _devices(plugin, host)
        reading = BackendReading(devices, container_files=_container_files(plugin, host) if devices else ())
        yield _with_notes(reading, host)
    by_index = sorted(reading.devices, key=lambda device: device.index)
    if options.sensors and plugin.implements("energy") and (by_index or not has_devices):
        sensors = _sensors(plugin, host, by_index)
        reading = reading._replace(sensors=sensors or (), lacks_extras=sensors is None)
        yield _with_notes(reading, host)
    if options.links and len(by_index) > 1 and identities(by_index) != options.links_known_for:
        reported = _reported_links(plugin, host, by_index)
        reading = reading._replace(
            links=_all_links(host, by_index, reported),
            has_plugins_links=bool(reported) or not plugin.implements("links"),
        )
    yield _with_notes(reading, host)._replace(final=True)


def read_in_probe(
    channel: Channel, entry_point: EntryPoint, environ: Mapping[str, str], options: ReadOptions
) -> None:
    """Run `read_backend` as a probe's task, and send each reading, or the failure, to the parent."""
    try:
        for reading in read_backend(*load_in_probe(entry_point, environ, channel), options):
            channel.send(reading._replace(ended=time.monotonic()) if reading.final else reading)
    except PluginFailure as failure:
        channel.send(failure)


_loaded_in_probe: tuple[Plugin, Host] | None = None


def load_in_probe(
    entry_point: EntryPoint, environ: Mapping[str, str], channel: Channel | None = None
) -> tuple[Plugin, Host]:
    """Load a probe's one plugin. Later calls return the same `Host`, so a loaded library is reused.

    When the plugin reports progress, None is sent on `channel`.
    """
    global _loaded_in_probe
    if _loaded_in_probe is None:
        # Vendors' libraries read `os.environ` and not `host.environ`. A probe has the variables that its
        # fork server started with, and the program may have changed some since.
        adopt_environ(environ)
        stop_diverting()
        if environ.get("HWLEASE_NO_LIBRARIES", "0") not in ("", "0"):
            from hwlease.framework.vendor_libraries import block_vendor_libraries

            block_vendor_libraries()
        host = Host(_WatchedEnviron(environ))
        if channel:
            host._on_progress = _ProgressSender(channel, min(probe_timeout(environ) / 100, 0.3))
        _loaded_in_probe = Plugin(entry_point), host
    return _loaded_in_probe


class _ProgressSender:
    """Sends None on a channel when it is called, but at most once in `pause_s`."""

    def __init__(self, channel: Channel, pause_s: float) -> None:
        self._channel, self._pause_s, self._sent_at = channel, pause_s, time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() > self._sent_at + self._pause_s:
            self._channel.send(None)
            self._sent_at = time.monotonic()


class _WatchedEnviron(dict[str, str]):
    """An environment that remembers which variables were looked up, since a reading depends on them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self.looked_up: set[Any] = set()

    def __getitem__(self, name: str) -> str:
        self.looked_up.add(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self.looked_up.add(name)
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.looked_up.add(name)
        return super().get(name, default)


def variables_looked_up(host: Host) -> tuple[str, ...]:
    """Return the names of the variables that a probe's plugin has looked up so far."""
    return tuple(host.environ.looked_up) if isinstance(host.environ, _WatchedEnviron) else ()


def _with_notes(reading: BackendReading, host: Host) -> BackendReading:
    return reading._replace(
        notes=tuple(map(str, host._notes)),
        warnings=tuple(map(str, host._warnings)),
        variables=variables_looked_up(host),
    )


def _devices(plugin: Plugin, host: Host) -> tuple[Device, ...]:
    listed = plugin.call("enumerate", validation.devices, host=host)
    by_index = sorted(listed, key=lambda device: device.index)
    devices = [_completed(device, plugin.name, host, ordinal) for ordinal, device in enumerate(by_index)]
    names = [name for device in devices for name in stable_names(device) or (index_name(device),)]
    if len(set(names)) != len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise PluginFailure(
            f"two devices are both {twice}", "the plugin must tell them apart by uuid or part"
        )
    if nameless := [str(device.index) for device in devices if not stable_names(device)]:
        host.note(
            f"warning: device {', '.join(nameless)} has neither UUID nor PCI address and is leased by "
            "index, which containers may number differently"
        )
    if devices and plugin.implements("groups"):
        # Call the hook once now, so that `hwlease doctor` shows a broken hook before any job needs it.
        check = partial(validation.groups, devices, 1)
        plugin.call("groups", check, host=host, devices=list(devices), count=1)
    if (visible := _visible(plugin, host, devices)) is devices:
        return tuple(devices)
    hidden = {device.key: device for device in devices}
    visible = [hidden.pop(device.key) for device in visible if device.key in hidden]
    return (
        *(device.replace(ordinal=ordinal) for ordinal, device in enumerate(visible)),
        *(device.replace(state="hidden", ordinal=None) for device in hidden.values()),
    )


def _completed(device: Device, backend: str, host: Host, ordinal: int) -> Device:
    """Fill in the fields that plugins leave to the core, such as the key, the state and the NUMA node."""
    if device.pci is not None:
        from hwlease._base.pci import pci_address

        if (pci := pci_address(device.pci)) is None:
            raise PluginFailure(
                f"{device.pci!r:.80} is not a PCI address", "the plugin must give one, or None"
            )
        node = locality.numa_node(host, pci) if device.numa_node is None else device.numa_node
        near = device.near_cpus or locality.near_cpus(host, pci)
        compute_only = device.compute_only or locality.is_compute_only(host, pci)
        device = device.replace(pci=pci, numa_node=node, near_cpus=near, compute_only=compute_only)
    return device.replace(
        backend=backend,
        key=key_of(device, backend),
        state=driver_state(device),
        ordinal=ordinal,
        labels=dict(device.labels),
        pid_memory_mib=dict(device.pid_memory_mib),
        memory_total_mib=device.memory_total_mib or None,
        read_under=host.environ.get("HWLEASE_DEVICES"),
    )


def _visible(plugin: Plugin, host: Host, devices: Sequence[Device]) -> Sequence[Device]:
    """Return the devices that the inherited variables leave visible, in the runtime's order."""
    if not devices:
        return ()
    showing_first: Mapping[str, str | None] = {}
    if plugin.implements("visible_env"):
        # A plugin that cannot hide its devices must fail now, and not after a device has been granted.
        plugin.call("visible_env", validation.variables, host=host, devices=[])
        showing_first = plugin.call("visible_env", validation.variables, host=host, devices=devices[:1])
    if plugin.implements("mask"):
        visible = plugin.call("mask", partial(validation.visible, devices), host=host, devices=list(devices))
        return devices if visible is None else visible
    # The plugin has no `hwlease_mask`, so infer its visibility variable: it is the one that
    # `hwlease_visible_env` set to the first device's `visible_id`.
    first_id = devices[0].visible_id
    for variable, value in showing_first.items():
        if value == first_id and variable in host.environ:
            by_id = {device.visible_id: device for device in devices}
            entries = (entry.strip() for entry in host.environ[variable].split(","))
            devices = [by_id[entry] for entry in entries if entry in by_id]
    return devices


def _container_files(plugin: Plugin, host: Host) -> tuple[str, ...]:
    if plugin.implements("container_files"):
        try:
            return tuple(plugin.call("container_files", validation.names, host=host))
        except PluginFailure as failure:
            host.warn(f"containers that have a store of their own may take the same devices: {failure}")
    return ()


def _sensors(plugin: Plugin, host: Host, devices: Sequence[Device]) -> tuple[Sensor, ...] | None:
    """Return the backend's sensors, or None if listing them has failed."""
    try:
        sensors = plugin.call("energy", validation.sensors, host=host, devices=list(devices))
    except PluginFailure as failure:
        # Devices are useful without sensors, but a backend with only sensors, such as RAPL, has failed.
        if not devices:
            raise
        host.note(f"no energy sensors: {failure}")
        return None
    addresses = {device.index: device.pci for device in devices}
    return tuple(
        sensor.replace(backend=plugin.name, addresses=tuple(map(addresses.get, sensor.devices)))
        for sensor in sensors
    )


def _reported_links(plugin: Plugin, host: Host, devices: Sequence[Device]) -> list[Link]:
    if plugin.implements("links"):
        try:
            return plugin.call("links", validation.links, host=host, devices=devices)
        except PluginFailure as failure:
            host.note(f"links come from the PCI tree alone: {failure}")
    return []


def _all_links(host: Host, devices: Sequence[Device], reported: Sequence[Link]) -> tuple[Link, ...]:
    """Return the links that the plugin reports, and for other pairs of devices their link over PCI."""
    links = {(link.a, link.b): link for link in locality.pci_links(host, devices)}
    indices = {device.index for device in devices}
    for link in reported:
        a, b = sorted((link.a, link.b))
        if a != b and indices.issuperset((a, b)):
            links[a, b] = link.replace(backend=devices[0].backend, a=a, b=b)
    return tuple(links.values())
