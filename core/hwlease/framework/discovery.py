"""Examine the detected backends side by side, under one deadline, and merge what they find."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping

from hwlease._base.children import Forker
from hwlease._base.units import plural
from hwlease._base.waits import Sleep, Wait
from hwlease.framework import builtin_cpu
from hwlease.framework.devices import stable_names
from hwlease.framework.inventory import Backend, Inventory
from hwlease.framework.manager import SIMULATOR, Plugins, failure
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.probe import Probe, retire
from hwlease.framework.probing import BackendReading, ReadOptions, read_backend, read_in_probe
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host, probe_timeout
from hwlease.records import Device, Link, Sensor

EXTRAS_TIMEOUT_S = 5
"""How long a backend that has given its devices gets for each of its sensors and its links."""

Outcome = BackendReading | PluginFailure


def needs_probe(plugin: Plugin) -> bool:
    """Whether it talks to a driver, which can hang or crash and must not be left initialised here."""
    return plugin.ref != SIMULATOR and (plugin.has("enumerate") or plugin.has("read_energy"))


def discover_all(
    plugins: Plugins, forker: Forker, options: ReadOptions, only: Collection[str] | None = None
) -> Wait[Inventory]:
    """The host as the plugins see it: no device is `leased` or `shared` yet.

    `only` limits which backends are asked for devices, since a hung one costs the whole deadline.
    """
    # A vendor's plugin that fails over CPUs must have failed for every request alike.
    topology = options.topology or any(plugin.has("enumerate") for plugin in plugins.implementing("cpus"))
    cpus = plugins.cpus if topology else builtin_cpu.hwlease_cpus(plugins.host)
    selected = [plugins.loaded[name] for name in plugins.detected]
    selected = [p for p in selected if only is None or p.name in only or not p.has("enumerate")]
    outcomes = {p.name: _examine_here(p, plugins, options) for p in selected if not needs_probe(p)}
    probed = [p for p in selected if needs_probe(p) and (options.sensors or p.has("enumerate"))]
    outcomes |= yield from _examine_in_probes(probed, plugins.environ, forker, options)

    devices: list[Device] = []
    sensors: list[Sensor] = []
    links: list[Link] = []
    backends: list[Backend] = []
    owners: dict[str, str] = {}
    for name, detection in plugins.detected.items():
        if isinstance(outcome := outcomes.get(name), PluginFailure):
            backends.append(failure(name, detection, outcome))
        elif outcome is not None:
            kept = _unless_outranked(outcome, owners)
            backends.append(_summary(plugins, name, kept, found=len(outcome.devices)))
            devices += kept.devices
            sensors += kept.sensors
            links += kept.links
    backends += sorted(plugins.inactive.values(), key=lambda backend: backend.name)
    return Inventory(
        devices=tuple(devices),
        cpus=cpus,
        sensors=tuple(sensors),
        backends=tuple(backends),
        links=tuple(links),
    )


def _examine_here(plugin: Plugin, plugins: Plugins, options: ReadOptions) -> Outcome:
    try:
        with to_stderr():
            return list(read_backend(plugin, Host(plugins.environ), options))[-1]
    except PluginFailure as fault:
        return fault


def _examine_in_probes(
    selected: Collection[Plugin], environ: Mapping[str, str], forker: Forker, options: ReadOptions
) -> Wait[dict[str, Outcome]]:
    seconds = probe_timeout(environ)
    deadline = time.monotonic() + seconds
    outcomes: dict[str, Outcome] = {}
    running: dict[int, tuple[str, Probe]] = {}
    try:
        for plugin in selected:
            probe = Probe(forker, read_in_probe, plugin.ref, environ, options)
            running[probe.channel.fd] = plugin.name, probe
        while running:
            left = deadline - time.monotonic()
            only_extras = all(name in outcomes for name, _ in running.values())
            answered = yield Sleep(list(running), min(left, EXTRAS_TIMEOUT_S) if only_extras else left)
            for fd in answered:
                name, probe = running[fd]
                try:
                    outcome = outcomes[name] = probe.channel.receive()
                except EOFError:
                    crash = PluginFailure(
                        "its process crashed or exited before it answered", _debug_advice(name)
                    )
                    outcome = outcomes[name] = _cut_short(outcomes.get(name), crash)
                if isinstance(outcome, PluginFailure) or outcome.final:
                    del running[fd]
                    retire(forker, name, probe)
            if not answered and (only_extras or time.monotonic() >= deadline):
                break
    finally:
        for _, probe in running.values():
            probe.close()
    waited = seconds if time.monotonic() >= deadline else EXTRAS_TIMEOUT_S
    for name, _ in running.values():
        fix = f"check the driver with the vendor's tool, raise HWLEASE_PROBE_TIMEOUT, or {_switch_off(name)}"
        outcomes[name] = _cut_short(
            outcomes.get(name), PluginFailure(f"no answer in {waited:g} s", fix, "timeout")
        )
    return outcomes


def _switch_off(name: str) -> str:
    return f"set HWLEASE_PLUGINS=-{name} to skip this backend"


def _debug_advice(name: str) -> str:
    return f"run again with HWLEASE_DEBUG=1 to see its output, or {_switch_off(name)}"


def _cut_short(so_far: Outcome | None, fault: PluginFailure) -> Outcome:
    if not isinstance(so_far, BackendReading):
        return fault
    return so_far._replace(notes=(*so_far.notes, f"sensors or links are missing: {fault}"), final=True)


def _unless_outranked(reading: BackendReading, owners: dict[str, str]) -> BackendReading:
    """Drop the hardware that a backend of higher priority has reported, and enter the rest in `owners`."""
    kept, lost = [], []
    for device in reading.devices:
        winner = next((owners[name] for name in stable_names(device) if name in owners), None)
        if winner:
            lost.append(f"device {device.index} ({device.key}) is outranked by {winner}")
        else:
            kept.append(device)
            owners.update(dict.fromkeys(stable_names(device), device.backend))
    if not lost:
        return reading
    indices = {device.index for device in kept}
    return reading._replace(
        devices=tuple(kept),
        sensors=tuple(s for s in reading.sensors if indices.intersection(s.devices)),
        links=tuple(link for link in reading.links if indices.issuperset((link.a, link.b))),
        notes=(*reading.notes, *lost),
    )


def _summary(plugins: Plugins, name: str, reading: BackendReading, found: int) -> Backend:
    plugin, detection = plugins.loaded[name], plugins.detected[name]
    detail, absent = detection.evidence, plugin.has("enumerate") and not found
    if absent:
        detail = f"found no device, despite {detail}"
    elif plugin.has("enumerate"):
        outranked = f", {found - len(reading.devices)} outranked" if found > len(reading.devices) else ""
        detail = f"{plural(len(reading.devices), 'device')}{outranked} ({detail})"
    elif plugin.has("cpus") and (best := plugins.implementing("cpus")[0]) is not plugin:
        detail = f"outranked by {best.name}"
    return Backend(
        name=name,
        priority=detection.priority,
        status="absent" if absent else "ok",
        detail=detail,
        notes=reading.notes,
        warnings=reading.warnings,
    )
