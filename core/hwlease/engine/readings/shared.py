"""Readings of one backend that the processes of one user share, if they see the same hardware.

A vendor's tool can take seconds, and some serve one caller at a time. So only one process reads, and its
reading serves every process that asked before the reading began.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hwlease import records
from hwlease._base import waits
from hwlease._base.entry_points import EntryPoint
from hwlease._base.log import debug
from hwlease._base.procfs import boot_id, namespace
from hwlease._base.waits import Wait
from hwlease.engine.store.directory import Store
from hwlease.engine.store.private_files import PATIENCE_S, PrivateFile
from hwlease.framework.discovery import Outcome, read_here
from hwlease.framework.plugin import Plugin
from hwlease.framework.probing import BackendReading, Identities, ReadOptions, identities
from hwlease.host import Host, probe_timeout
from hwlease.records import Device, Link

SLOW_READING_S = 0.5
RECENT_S, RECENT_IF_SLOW_S = 1.0, 10.0
"""How long a waiter may reuse a reading. The second value applies if it took over `SLOW_READING_S`."""
_FAILURE_LASTS_TIMES, _LONGEST_FAILURE_S = 20, 600
"""A failed reading is reused for 20 times as long as it took, and for at most 600 s."""
_ASK_FOR_LINKS_AGAIN_S = 600
"""A plugin that has given no links twice in a row is not asked again for this long."""
_SETTINGS = ("PATH", "PYTHONPATH", "HWLEASE_SYSROOT", "HWLEASE_NO_LIBRARIES", "HWLEASE_PROBE_TIMEOUT")
_VENDORS_WORDS = ("VISIBLE", "MASK", "GPU", "NVML", "LD_LIBRARY", "LD_PRELOAD")
"""A variable with one of these words in its name may change what a vendor's tool or library reports."""

Variables = tuple[tuple[str, str | None], ...]
"""The environment variables that a plugin read, with their values. A process with other values reads anew."""


class SharedReading(NamedTuple):
    """One backend's devices or its failure, with the monotonic times at which the reading began and ended."""

    outcome: Outcome
    began: float
    ended: float
    has_sensors: bool = False
    variables: Variables = ()
    running_pids: frozenset[int] = frozenset()
    """The pids on the devices that were visible in /proc when the reading ended."""
    is_overdue: bool = False
    """Whether the outcome is a failure only because the request could not wait any longer."""

    @property
    def took_s(self) -> float:
        return self.ended - self.began

    @property
    def lacks_extras(self) -> bool:
        return not isinstance(self.outcome, BackendReading) or self.outcome.lacks_extras

    @property
    def recent_until(self) -> float:
        """The monotonic time until which a waiter may be granted a freed device from this reading."""
        if not isinstance(self.outcome, BackendReading):
            # Reuse a failure for a long time, or each job of a batch on another vendor's devices would wait
            # for the broken tool again. A request that needs this backend asks for a new reading anyway.
            return self.ended + RECENT_S + min(_FAILURE_LASTS_TIMES * self.took_s, _LONGEST_FAILURE_S)
        limit_s = RECENT_IF_SLOW_S if self.took_s > SLOW_READING_S else RECENT_S
        # Count from the reading's end too, or a reading that takes 10 s would be too old as soon as it ended.
        return max(self.began + limit_s, self.ended + limit_s / 2)


class _KnownLinks(NamedTuple):
    """The links between a set of devices, and the monotonic time until which they may be used."""

    devices: Identities
    links: tuple[Link, ...]
    until: float
    variables: Variables


def installation_identity(entry_point: EntryPoint, environ: Mapping[str, str]) -> str:
    """Return text that is equal for processes with the same plugin, vendor variables and boot."""
    words = (*_VENDORS_WORDS, f"{entry_point.name.upper()}_")
    names = [name for name in environ if name in _SETTINGS or any(map(name.__contains__, words))]
    code = sys.prefix, os.stat(records.__file__).st_mtime_ns, entry_point.name, entry_point.target
    variables = sorted((name, environ[name]) for name in names)
    return ascii((code, boot_id(), variables))


def view_identity() -> str:
    """Return text that is equal for processes to which the kernel shows the same devices, pids and clock."""
    cgroup, namespaces = b"", [namespace(kind) for kind in ("mnt", "pid", "user", "time")]
    with suppress(OSError), open("/proc/self/cgroup", "rb", buffering=0) as file:
        cgroup = file.readall()
    return ascii((cgroup, namespaces, os.getegid(), os.getgroups()))


def values_of(names: Iterable[str], environ: Mapping[str, str]) -> Variables:
    return tuple((name, environ.get(name)) for name in names)


def are_same(variables: Variables, environ: Mapping[str, str]) -> bool:
    return all(environ.get(name) == value for name, value in variables)


def _running_pids(devices: Sequence[Device]) -> frozenset[int]:
    if not any(device.pids for device in devices):
        return frozenset()
    from hwlease._base.container_pids import is_local_process

    return frozenset(pid for device in devices for pid in device.pids if is_local_process(pid, device.files))


class SharedBackend:
    """The shared readings of one backend. Links between devices are read once a boot, into their own file."""

    def __init__(self, entry_point: EntryPoint, environ: Mapping[str, str]) -> None:
        self._name, self._environ = entry_point.name, environ
        store, installation = Store(environ), installation_identity(entry_point, environ)
        view = view_identity()
        self._file = PrivateFile(store, f"devices {installation} {view}")
        self._links_file = PrivateFile(store, f"links {installation}", lasting=True)
        self._progress_file = PrivateFile(store, f"progress {installation} {view}")
        self._own_reading_began = self._answered_us_at = -math.inf

    def note_answer(self) -> None:
        """Note that the driver has answered a call, so that others keep waiting for our slow reading."""
        self._answered_us_at = time.monotonic()
        if self._answered_us_at > self._own_reading_began + SLOW_READING_S:
            self._progress_file.save(self._answered_us_at)

    @property
    def answered_at(self) -> float:
        """The monotonic time at which the driver is last known to have answered any process."""
        saved = self._last_success()
        return max(self._answered_us_at, self._progress_file.load() or 0, saved.ended if saved else 0)

    @property
    def last_took_s(self) -> float:
        """How long the latest reading took, or 0 if there is none or it failed."""
        return saved.took_s if (saved := self._last_success()) else 0

    def _last_success(self) -> SharedReading | None:
        saved: SharedReading | None = self._file.load()
        return saved if saved and isinstance(saved.outcome, BackendReading) else None

    def reading(
        self,
        options: ReadOptions,
        since: float,
        read: Callable[[ReadOptions], Wait[Outcome]],
        recent: bool = False,
        patience_s: float = PATIENCE_S,
        on_wait: Callable[[], None] | None = None,
    ) -> Wait[SharedReading]:
        """Wait for a reading that began at or after `since`, and ask the driver unless another process does.

        Args:
            options: What the reading must include.
            since: A monotonic time.
            read: Asks the driver.
            recent: Whether to accept an earlier reading until its `recent_until`.
            patience_s: How long `read` may block before another process takes over the reading.
            on_wait: Is called from time to time while another process reads.
        """

        def share(since: float) -> Wait[SharedReading]:
            find, take = partial(self.find, options, since, recent), partial(self._take, options, read)
            return self._file.share(find, take, patience_s, on_wait)

        asked_at, reading = time.monotonic(), (yield from share(since))
        if max(asked_at, reading.ended) + RECENT_IF_SLOW_S < time.monotonic():
            # This process was suspended while it waited, as by Ctrl-Z, and the hardware may have changed.
            reading = yield from share(time.monotonic())
        return reading

    def find(self, options: ReadOptions, since: float, recent: bool = False) -> SharedReading | None:
        """Return the saved reading if it is new enough and has all that `options` asks for, or else None."""
        saved: SharedReading | None = self._file.load()
        if not saved or not are_same(saved.variables, self._environ):
            return None
        if saved.began < since and not (recent and time.monotonic() < saved.recent_until):
            return None
        if not isinstance(outcome := saved.outcome, BackendReading):
            return saved
        if options.sensors and (not saved.has_sensors or (saved.lacks_extras and saved.began < since)):
            return None
        links: tuple[Link, ...] = ()
        if options.links and len(outcome.devices) > 1:
            known = self._known_links(as_of=saved.began)
            if not (options.reuse_links and known and known.devices == identities(outcome.devices)):
                return None
            links = known.links
        debug(
            __name__, f"backend {self._name}: using a reading of {time.monotonic() - saved.ended:.1f} s ago"
        )
        sensors = outcome.sensors if options.sensors else ()
        return saved._replace(outcome=outcome._replace(links=links, sensors=sensors))

    def _known_links(self, as_of: float) -> _KnownLinks | None:
        known: _KnownLinks | None = self._links_file.load()
        return known if known and as_of < known.until and are_same(known.variables, self._environ) else None

    def _take(
        self, options: ReadOptions, read: Callable[[ReadOptions], Wait[Outcome]]
    ) -> Wait[SharedReading]:
        began = self._own_reading_began = time.monotonic()
        known = self._known_links(as_of=began) if options.links and options.reuse_links else None
        outcome = yield from read(options._replace(links_known_for=known.devices if known else None))
        reading = SharedReading(outcome, began, time.monotonic(), options.sensors)
        if isinstance(outcome, BackendReading):
            reading = reading._replace(
                outcome=outcome._replace(links=()),
                ended=outcome.ended or reading.ended,
                variables=values_of(outcome.variables, self._environ),
                running_pids=_running_pids(outcome.devices),
            )
            if known and known.devices == identities(outcome.devices):
                outcome = outcome._replace(links=known.links)
            elif options.links and len(outcome.devices) > 1:
                self._save_links(outcome, reading.variables)
        self._file.save(reading)
        return reading._replace(outcome=outcome)

    def _save_links(self, outcome: BackendReading, variables: Variables) -> None:
        until, devices = math.inf, identities(outcome.devices)
        if not outcome.has_plugins_links:
            # The plugin gave no links. That may be a passing failure, so ask again next time. After a second
            # time, assume that the tool cannot give links, and wait before asking again.
            earlier = self._known_links(as_of=-math.inf)
            is_second_time = earlier is not None and earlier.devices == devices
            if earlier and is_second_time and earlier.until == math.inf:
                return
            until = time.monotonic() + (_ASK_FOR_LINKS_AGAIN_S if is_second_time else 0)
        self._links_file.save(_KnownLinks(devices, outcome.links, until, variables))

    def reading_in_probe(self, plugin: Plugin, host: Host, since: float) -> SharedReading:
        """Return a reading without sensors or links. The caller is a probe, which may call the driver."""

        def read(options: ReadOptions) -> Wait[Outcome]:
            host._forget_readings()
            return waits.call(lambda: read_here(plugin, host, options))

        patience_s = probe_timeout(self._environ)
        return waits.run(self.reading(ReadOptions(), since, read, False, patience_s, host.report_progress))
