"""The process of one watcher, which gives the watcher readings and sends its results to the launcher."""

from __future__ import annotations

import math
import time
from contextlib import closing
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.channel import Channel
from hwlease._base.entry_points import EntryPoint
from hwlease._base.environ import adopt_environ
from hwlease._base.messages import shortened
from hwlease._base.procfs import own_pid
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import Shortage
from hwlease.framework import site_hooks, validation
from hwlease.framework.plugin import Plugin, PluginFailure, load_once
from hwlease.framework.plugin_flags import values_for_watchers
from hwlease.framework.stdout import stop_diverting
from hwlease.site_records import LeaseInfo

if TYPE_CHECKING:
    from hwlease.watching import Watcher

_FIRST_READING_AFTER_S = 1.0
_MOST_WARNINGS = 20
_LONGEST_WARNING, _LONGEST_PHRASE = 1000, 200


def watch(launcher: Channel, entry_point: EntryPoint, spec: JobSpec, keeper_pid: int) -> None:
    """Run as a probe's task, until the launcher says that the job has ended."""
    began, report = time.monotonic(), spec.report
    launcher.send(("calling", own_pid()))
    stop_diverting()
    adopt_environ(spec.hook_environ)
    share = report.memory_mib, report.memory_fraction
    lease = LeaseInfo(
        report.id, report.name, report.parent, report.devices, *share, report.cpus, spec.device_parent
    )
    try:
        plugin, options = load_once(entry_point), values_for_watchers(spec.flag_hooks, spec.flag_values)
        watcher = plugin.call("watch_job", validation.watcher, lease=lease, options=options)
        launcher.send(("returned", None))
        if watcher is None:
            launcher.receive()
        else:
            _Session(launcher, plugin, watcher).run(spec, keeper_pid, began)
    except (PluginFailure, Shortage) as failure:
        launcher.send(("warning", site_hooks.describe_failure(entry_point.name, failure)))
        launcher.send(("gave up", None))
    else:
        launcher.send(("finished", None))


class _Session:
    """One watcher while its job runs. Any error in the plugin's code raises `PluginFailure`."""

    def __init__(self, launcher: Channel, plugin: Plugin, watcher: Watcher) -> None:
        self._launcher, self._plugin, self._watcher = launcher, plugin, watcher
        self._warnings_sent, self._has_asked_to_stop = 0, False

    def run(self, spec: JobSpec, keeper_pid: int, began: float) -> None:
        self._pass_on_messages()
        # Delay the first reading, so that a very short job pays neither for it nor for its imports.
        first_at = began + min(self._watcher.interval_s, _FIRST_READING_AFTER_S)
        wants_readings = self._watcher.interval_s != math.inf
        if wants_readings and (self._watcher.wants_power or not self._job_ends_before(first_at)):
            self._observe_until_end(spec, keeper_pid, began, first_at)
        self._launcher.receive()
        self._finish()

    def _observe_until_end(self, spec: JobSpec, keeper_pid: int, began: float, due: float) -> None:
        from hwlease.engine.jobs.job_reader import JobReader

        with closing(JobReader(spec, keeper_pid, began, self._watcher.wants_power)) as reader:
            while not self._job_ends_before(due):
                asked_at = time.monotonic()
                either = [reader.read(self._watcher.interval_s), self._end_of_job()]
                if (reading := waits.run(waits.together(either, enough=1)).get(0)) is None:
                    return
                self._launcher.send(("calling", own_pid()))
                with self._plugin.guard("its watcher's observe"):
                    self._watcher.observe(reading)
                    validation.watcher(self._watcher)  # `observe` may have set an invalid interval.
                self._launcher.send(("returned", None))
                self._pass_on_messages()
                due = asked_at + reader.pause_s(self._watcher.interval_s)

    def _finish(self) -> None:
        with self._plugin.guard("its watcher's finish"):
            summary = validation.summary(self._watcher.finish())
        self._pass_on_messages()
        if summary is not None:
            self._launcher.send(("summary", summary))
        with self._plugin.guard("its watcher's closing_words"):
            words = _one_line(self._watcher.closing_words() or "", _LONGEST_PHRASE)
        if words:
            self._launcher.send(("closing words", words))

    def _pass_on_messages(self) -> None:
        with self._plugin.guard("its watcher's messages"):
            for text in self._watcher._warnings[self._warnings_sent : _MOST_WARNINGS]:
                self._launcher.send(("warning", f"{self._plugin.name}: {_one_line(text, _LONGEST_WARNING)}"))
                self._warnings_sent += 1
            if self._watcher._stop_reason and not self._has_asked_to_stop:
                self._launcher.send(("stop", _one_line(self._watcher._stop_reason, _LONGEST_PHRASE)))
                self._has_asked_to_stop = True

    def _job_ends_before(self, due: float) -> bool:
        return bool(waits.poll_readable([self._launcher.fd], due - time.monotonic()))

    def _end_of_job(self) -> waits.Wait[None]:
        while not (yield waits.Sleep([self._launcher.fd], None)):
            pass


def _one_line(text: object, width: int) -> str:
    return shortened(" ".join(str(text).split()), width)
