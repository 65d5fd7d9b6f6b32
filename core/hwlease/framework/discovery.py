"""Reading all detected backends at the same time, and merging their readings into one inventory."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from hwlease._base.environ import original_environ, overlay
from hwlease._base.log import debug
from hwlease._base.messages import plural
from hwlease._base.waits import Sleep, Wait, together
from hwlease.errors import UsageError
from hwlease.framework import builtin_cpu
from hwlease.framework.devices import stable_names
from hwlease.framework.inventory import Backend, Inventory
from hwlease.framework.loader import SIMULATOR
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.framework.probe import Probe, ProbeCache
from hwlease.framework.probing import BackendReading, ReadOptions, read_backend, read_in_probe
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host, probe_timeout
from hwlease.records import Device, Traits

EXTRAS_TIMEOUT_S = 5
"""A backend's sensors or links may take this long, plus twice the time that listing its devices took."""
_MOST_TIMEOUTS = 50
"""Even if a probe keeps reporting progress, it may run for only HWLEASE_PROBE_TIMEOUT times this number."""

_CHOOSE_THE_PLUGINS = ("HWLEASE_PLUGINS", "HWLEASE_SIMULATE", "HWLEASE_SYSROOT")

Outcome = BackendReading | PluginFailure


class _Origin:
    """The plugins from which an inventory was read. They answer `Inventory.choose`, `env` and `traits`.

    When an inventory is pickled, only the variables that select plugins go with it, so that the plugins can
    be loaded again. The rest of the environment is left out, since it may hold secrets.
    """

    def __init__(self, plugins: Plugins, listed: Sequence[Device]) -> None:
        self._plugins, self.listed = plugins, listed
        self._modules = plugins.modules
        self._settings = {name: plugins.environ.get(name) for name in _CHOOSE_THE_PLUGINS}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_plugins"}

    @cached_property
    def _plugins(self) -> Plugins:
        return Plugins(overlay(original_environ(), self._settings), self._modules)

    def choose(
        self, inventory: Inventory, count: int, among: Iterable[Device] | None
    ) -> tuple[Device, ...] | None:
        from hwlease.framework import unleased

        return unleased.choose(self._plugins, inventory, count, among)

    def env(self, inventory: Inventory, devices: Iterable[Device]) -> dict[str, str | None]:
        from hwlease.framework import unleased

        return unleased.variables(self._plugins, inventory, devices)

    def traits(self, backend: str) -> Traits:
        from hwlease.framework.advice import unknown_backend

        if not (name := self._plugins.resolve(str(backend))):
            raise UsageError(unknown_backend(self._plugins, str(backend)))
        return self._plugins.traits(name)


def needs_probe(plugin: Plugin) -> bool:
    """Return whether a plugin calls a driver, and so must run in a probe and not in this process."""
    calls_driver = plugin.implements("enumerate") or plugin.implements("read_energy")
    return calls_driver and plugin.entry_point != SIMULATOR


def discover_all(
    plugins: Plugins,
    probes: ProbeCache,
    options: ReadOptions,
    only: Collection[str] | None = None,
    read_driver: Callable[[Plugin], Wait[Outcome]] | None = None,
) -> Wait[Inventory]:
    """Read the host as the plugins see it. They know nothing of leases, so no device is `leased` yet.

    Args:
        plugins: The plugins to ask.
        probes: Starts a probe for each plugin that calls a driver.
        options: What to read besides the devices.
        only: The backends to ask for devices, or None for all. A backend that is left out cannot delay
            the reading by hanging.
        read_driver: Reads a plugin that calls a driver, in place of `read_through_probe`.
    """
    # If a plugin's `hwlease_cpus` fails, its devices are dropped too. So a vendor's `hwlease_cpus` is called
    # for every request. Otherwise a request with `--cpus` would find other devices than a request without.
    vendor_has_cpus = any(plugin.implements("enumerate") for plugin in plugins.implementing("cpus"))
    cpus = plugins.cpus if options.topology or vendor_has_cpus else builtin_cpu.hwlease_cpus(plugins.host)
    asked = [plugins.loaded[name] for name in plugins.detected]
    asked = [each for each in asked if only is None or each.name in only or not each.implements("enumerate")]
    outcomes = {
        each.name: read_here(each, Host(plugins.environ), options) for each in asked if not needs_probe(each)
    }
    probed = [
        each for each in asked if needs_probe(each) and (options.sensors or each.implements("enumerate"))
    ]
    if probed:
        read = read_driver or (lambda plugin: read_through_probe(plugin, plugins.environ, probes, options))
        answers = yield from together([read(each) for each in probed], enough=len(probed))
        outcomes |= {probed[position].name: outcome for position, outcome in answers.items()}
    readings, backends = _merge(plugins, outcomes)
    listed = [d for each in outcomes.values() if isinstance(each, BackendReading) for d in each.devices]
    return Inventory(
        origin=_Origin(plugins, listed),
        devices=tuple(device for reading in readings for device in reading.devices),
        cpus=cpus,
        sensors=tuple(sensor for reading in readings for sensor in reading.sensors),
        backends=(*backends, *sorted(plugins.inactive.values(), key=lambda backend: backend.name)),
        links=tuple(link for reading in readings for link in reading.links),
    )


def read_here(plugin: Plugin, host: Host, options: ReadOptions) -> Outcome:
    """Read one backend in this process, with no protection from a driver that hangs or crashes."""
    try:
        with to_stderr():
            return list(read_backend(plugin, host, options))[-1]
    except PluginFailure as failure:
        return failure


def read_through_probe(
    plugin: Plugin,
    environ: Mapping[str, str],
    probes: ProbeCache,
    options: ReadOptions,
    on_answer: Callable[[], None] | None = None,
) -> Wait[Outcome]:
    """Read one backend in a new probe, which is killed if it stays silent for HWLEASE_PROBE_TIMEOUT.

    `on_answer` is called whenever the driver has answered a call and the reading goes on.
    """
    timeout_s = silence_s = probe_timeout(environ)
    began = time.monotonic()
    so_far: BackendReading | None = None
    skip = f"set HWLEASE_PLUGINS=-{plugin.name} to skip this backend"
    # Always start a new probe. In a kept probe, the vendor's library could return outdated answers.
    probe = Probe(probes.forker, read_in_probe, plugin.entry_point, environ, options)
    with ExitStack() as cleanup:
        cleanup.callback(probe.close)
        give_up_at = began + silence_s
        while time.monotonic() < began + _MOST_TIMEOUTS * timeout_s:
            if not (yield Sleep([probe.channel.fd], give_up_at - time.monotonic())):
                if time.monotonic() < give_up_at:
                    continue
                break
            try:
                outcome: Outcome | None = probe.channel.receive()  # None is a report of progress.
            except EOFError:
                fix = f"run again with HWLEASE_DEBUG=1 to see its output, or {skip}"
                crash = PluginFailure("its process crashed or exited before it answered", fix)
                return _cut_short(so_far, crash)
            if isinstance(outcome, PluginFailure) or (outcome and outcome.final):
                cleanup.pop_all()
                probes.put(plugin.name, probe)
                return outcome
            if outcome and not so_far:
                silence_s = min(timeout_s, EXTRAS_TIMEOUT_S + int(2 * (time.monotonic() - began)))
            so_far, give_up_at = outcome or so_far, time.monotonic() + silence_s
            if on_answer:
                on_answer()
    fix = f"check the driver with the vendor's tool, raise HWLEASE_PROBE_TIMEOUT, or {skip}"
    return _cut_short(so_far, PluginFailure(f"no answer in {silence_s:g} s", fix, "timeout"))


def _cut_short(so_far: BackendReading | None, failure: PluginFailure) -> Outcome:
    """Return the outcome of a probe that crashed or hung. The devices that it had listed still count."""
    if so_far is None:
        return failure
    notes = (*so_far.notes, f"sensors or links are missing: {failure}")
    return so_far._replace(notes=notes, lacks_extras=True, final=True)


def _merge(plugins: Plugins, outcomes: Mapping[str, Outcome]) -> tuple[list[BackendReading], list[Backend]]:
    """Return the good readings and the status of each backend that was asked, by falling priority."""
    readings, backends = [], []
    owners: dict[str, str] = {}
    for name, detection in plugins.detected.items():
        if (outcome := outcomes.get(name)) is None:
            continue
        if isinstance(outcome, PluginFailure):
            backend = outcome.as_backend(name, detection.priority)
        else:
            readings.append(_without_outranked(outcome, owners))
            backend = _backend_entry(plugins, name, readings[-1], listed=len(outcome.devices))
        backends.append(backend)
        debug(__name__, "; ".join((f"backend {name} is {backend.status}: {backend.detail}", *backend.notes)))
    return readings, backends


def _without_outranked(reading: BackendReading, owners: dict[str, str]) -> BackendReading:
    """Drop the devices that a backend of higher priority has listed too, with their sensors and links.

    `owners` maps each stable name seen so far to its backend. This function adds the devices that it keeps.
    """
    kept, notes = [], []
    for device in reading.devices:
        winner = next((owners[name] for name in stable_names(device) if name in owners), None)
        if winner:
            notes.append(f"device {device.index} ({device.key}) is outranked by {winner}")
        else:
            kept.append(device)
            owners.update(dict.fromkeys(stable_names(device), device.backend))
    if not notes:
        return reading
    indices = {device.index for device in kept}
    return reading._replace(
        devices=tuple(kept),
        sensors=tuple(sensor for sensor in reading.sensors if indices.intersection(sensor.devices)),
        links=tuple(link for link in reading.links if indices.issuperset((link.a, link.b))),
        notes=(*reading.notes, *notes),
    )


def _backend_entry(plugins: Plugins, name: str, reading: BackendReading, listed: int) -> Backend:
    """Describe a backend that answered. `listed` counts its devices before any were outranked."""
    plugin, detection = plugins.loaded[name], plugins.detected[name]
    detail, is_absent = detection.evidence, plugin.implements("enumerate") and not listed
    if is_absent:
        detail = f"found no device, despite {detail}"
    elif plugin.implements("enumerate"):
        outranked = f", {listed - len(reading.devices)} outranked" if listed > len(reading.devices) else ""
        detail = f"{plural(len(reading.devices), 'device')}{outranked} ({detail})"
    elif plugin.implements("cpus") and (best := plugins.implementing("cpus")[0]) is not plugin:
        detail = f"outranked by {best.name}"
    return Backend(
        name=name,
        priority=detection.priority,
        status="absent" if is_absent else "ok",
        detail=detail,
        container_files=reading.container_files,
        notes=reading.notes,
        warnings=reading.warnings,
    )
