"""Asking one detected plugin for its devices, sensors and links."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs

from hwlease._base.channel import Channel
from hwlease._base.units import format_mib
from hwlease.framework import locality, validation
from hwlease.framework.devices import index_name, key_of, stable_names
from hwlease.framework.loader import PluginRef
from hwlease.framework.plugin import Plugin, PluginFailure, new_manager
from hwlease.framework.stdout import already_muted
from hwlease.host import Host
from hwlease.records import Device, Link, Sensor, State


class ReadOptions(NamedTuple):
    """What to ask for besides devices."""

    sensors: bool = False
    links: bool = False
    topology: bool = True
    """Without it the CPUs are a flat list, which spares reading sysfs for each core."""


class BackendReading(NamedTuple):
    devices: tuple[Device, ...] = ()
    """Visible devices come in the order of the inherited mask."""
    sensors: tuple[Sensor, ...] = ()
    links: tuple[Link, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    final: bool = False


def read_backend(plugin: Plugin, host: Host, options: ReadOptions) -> Iterator[BackendReading]:
    """Ever fuller findings, so that a hang over sensors or links does not cost the devices."""
    devices = _devices(plugin, host) if plugin.has("enumerate") else ()
    reading = BackendReading(devices)
    if plugin.has("enumerate"):
        yield _with_remarks(reading, host)
    by_index = sorted(devices, key=lambda device: device.index)
    if options.sensors and plugin.has("energy") and (devices or not plugin.has("enumerate")):
        reading = reading._replace(sensors=_sensors(plugin, host, by_index))
        yield _with_remarks(reading, host)
    if options.links and len(devices) > 1:
        reading = reading._replace(links=_links(plugin, host, by_index))
    yield _with_remarks(reading, host)._replace(final=True)


def read_in_probe(channel: Channel, ref: PluginRef, environ: Mapping[str, str], options: ReadOptions) -> None:
    try:
        plugin, host = enter_probe(ref, environ)
        for reading in read_backend(plugin, host, options):
            channel.send(reading)
    except PluginFailure as fault:
        channel.send(fault)


_entered: list[tuple[Plugin, Host]] = []
"""A probe serves one plugin, and keeps its open library from one task to the next."""


def enter_probe(ref: PluginRef, environ: Mapping[str, str]) -> tuple[Plugin, Host]:
    """Take on the asker's environment, which vendors' libraries read too, and load the plugin."""
    if _entered:
        return _entered[0]
    if os.environ != environ:
        os.environ.clear()
        os.environ.update(environ)
    already_muted()
    if environ.get("HWLEASE_NO_LIBRARIES", "0") not in ("", "0"):
        from hwlease.framework import vendor_libraries

        vendor_libraries.block_vendor_libraries()
    _entered.append((Plugin(ref, new_manager()), Host(environ)))
    return _entered[0]


def _with_remarks(reading: BackendReading, host: Host) -> BackendReading:
    return reading._replace(notes=tuple(map(str, host._notes)), warnings=tuple(map(str, host._warnings)))


def _devices(plugin: Plugin, host: Host) -> tuple[Device, ...]:
    listed = plugin.call("enumerate", validation.devices, host=host)
    devices = sorted((_completed(device, plugin.name, host) for device in listed), key=lambda d: d.index)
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
    visible = dict.fromkeys(device.key for device in _unmasked(plugin, host, devices))
    by_key = {device.key: device for device in devices}
    ordered = [by_key.pop(key) for key in visible if key in by_key]
    stated = [(device, _state(device)) for device in ordered] + [(d, "hidden") for d in by_key.values()]
    return tuple(d if d.state == state else attrs.evolve(d, state=state) for d, state in stated)


def _completed(device: Device, backend: str, host: Host) -> Device:
    if device.pci is not None:
        from hwlease.toolkit.values import pci_address

        if (pci := pci_address(device.pci)) is None:
            raise PluginFailure(
                f"{device.pci!r:.80} is not a PCI address", "the plugin must give one, or None"
            )
        node = locality.numa_node(host, pci) if device.numa_node is None else device.numa_node
        near = device.near_cpus or locality.near_cpus(host, pci)
        device = attrs.evolve(device, pci=pci, numa_node=node, near_cpus=near)
    device = attrs.evolve(device, backend=backend, pid_memory_mib=dict(device.pid_memory_mib))
    return attrs.evolve(device, key=key_of(device), memory_total_mib=device.memory_total_mib or None)


def _unmasked(plugin: Plugin, host: Host, devices: Sequence[Device]) -> Sequence[Device]:
    if not devices:
        return ()
    own: Mapping[str, str | None] = {}
    if plugin.has("visible_env"):
        plugin.call("visible_env", validation.variables, host=host, devices=[])
        own = plugin.call("visible_env", validation.variables, host=host, devices=devices[:1])
    if plugin.has("mask"):
        visible = plugin.call("mask", partial(validation.visible, devices), host=host, devices=list(devices))
        return devices if visible is None else visible
    first = devices[0].visible_id
    for variable, value in own.items():
        if value == first and variable in host.environ:
            by_id = {device.visible_id: device for device in devices}
            entries = (entry.strip() for entry in host.environ[variable].split(","))
            devices = [by_id[entry] for entry in entries if entry in by_id]
    return devices


def _state(device: Device) -> State:
    if device.healthy is False:
        return "unhealthy"
    return "busy" if why_busy(device) else "free"


def working_pids(device: Device) -> list[int]:
    return [pid for pid in device.pids if pid not in device.passive_pids]


def why_busy(device: Device) -> str | None:
    """What the driver shows of the device's use. An unknown reading never makes it busy."""
    if device.busy_reason:
        return device.busy_reason
    if pids := working_pids(device):
        return f"in use by pid {', '.join(map(str, pids[:8]))}"
    if device.memory_used_mib is not None and device.memory_used_mib > device.idle_memory_mib:
        return f"{format_mib(device.memory_used_mib)} in use, with no visible owner"
    return None


def _sensors(plugin: Plugin, host: Host, devices: Sequence[Device]) -> tuple[Sensor, ...]:
    try:
        sensors = plugin.call("energy", validation.sensors, host=host, devices=list(devices))
    except PluginFailure as fault:
        if not devices:
            raise
        host.note(f"no energy sensors: {fault}")
        return ()
    return tuple(attrs.evolve(sensor, backend=plugin.name) for sensor in sensors)


def _links(plugin: Plugin, host: Host, devices: Sequence[Device]) -> tuple[Link, ...]:
    links = {(link.a, link.b): link for link in locality.pci_links(host, devices)}
    indices = {device.index for device in devices}
    try:
        told = (
            plugin.call("links", validation.links, host=host, devices=devices) if plugin.has("links") else []
        )
    except PluginFailure as fault:
        host.note(f"links come from the PCI tree alone: {fault}")
        told = []
    for link in told:
        a, b = sorted((link.a, link.b))
        if a != b and indices.issuperset((a, b)):
            links[a, b] = attrs.evolve(link, backend=plugin.name, a=a, b=b)
    return tuple(links.values())
