"""The launcher: the keeper's parent. It relays signals, measures energy and publishes the report.

If the keeper is killed, the launcher adopts the job's processes and ends them itself.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable

import attrs

from hwlease._base.children import fork
from hwlease._base.linux import become_subreaper
from hwlease._base.procfs import read_process
from hwlease._base.signals import SignalReader
from hwlease._base.units import utc_timestamp
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.job_meter import JobMeter
from hwlease.engine.jobs.descendants import Descendants
from hwlease.engine.jobs.job_fds import JobFds, send_job
from hwlease.engine.jobs.keeper import RELAYED, run_keeper
from hwlease.engine.jobs.protocol import (
    Downward,
    Ended,
    Failed,
    Published,
    Relay,
    Started,
    Stop,
    Stopping,
    Upward,
)
from hwlease.engine.jobs.publish import publish
from hwlease.engine.jobs.report import Report, with_outcome
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError
from hwlease.framework.probe import ProbeCache


class Launcher:
    """Makes this process a launcher, and forks its keeper. The process must have only one thread."""

    def __init__(self, probes: ProbeCache) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        become_subreaper()
        self._probes = probes
        self._keeper_pid, channel = fork(run_keeper, (), ())
        self._keeper = Downward(channel)
        # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
        relayed = [number for number in RELAYED if signal.getsignal(number) is not signal.SIG_IGN]
        self._signals = SignalReader((*relayed, signal.SIGTERM, signal.SIGCHLD))
        self._is_stopping = False
        self._job_pid: int | None = None

    @property
    def has_keeper(self) -> bool:
        return not self._keeper.closed

    def wait_for_next_job(self, fd: int) -> bool:
        """Return True once `fd` is readable, or False if the keeper dies or SIGTERM arrives first."""
        while self.has_keeper:
            readable = poll_readable([fd, self._keeper.fd, self._signals.fd], None)
            if self._keeper.fd in readable or any(n == signal.SIGTERM for n, _ in self._signals.drain()):
                break
            if fd in readable:
                return True
        return False

    def supervise(self, spec: JobSpec, fds: JobFds, release: Callable[[], None] = lambda: None) -> Report:
        """Run a job to its end, call `release`, and publish the report. Then call `confirm_report`.

        Raises `CommandError` if the job's command cannot be run.
        """
        self._is_stopping, self._job_pid = False, None
        meter = JobMeter(spec.energy, self._probes)
        self._probes.stop_keeping()
        try:
            meter.start()
            began = time.monotonic()
            spec = spec._replace(report=attrs.evolve(spec.report, started=utc_timestamp()))
            send_job(self._keeper, spec, fds.streams, fds.lease, fds.owner.fd if fds.owner else None)
            fds.close_stdin_and_stdout()
            report = self._wait_for_report(fds.owner)
        except CommandError:
            release()
            raise
        finally:
            energy = meter.finish()
        if report is None:
            status = self._end_orphans(spec.grace_s, fds.owner)
            report = with_outcome(
                spec.report, "keeper_died", status, wall_s=round(time.monotonic() - began, 3)
            )
        release()
        fds.close_lease()
        report = attrs.evolve(report, energy=energy)
        publish(spec, report)
        return report

    def confirm_report(self) -> None:
        """Tell the keeper that the report is out. If the launcher dies first, the keeper publishes it."""
        self._keeper.send(Published())

    def close(self) -> None:
        """Have the keeper exit, and wait until it has."""
        if self.has_keeper:
            self._keeper.close()
            os.waitpid(self._keeper_pid, 0)

    def _wait_for_report(self, owner: Upward | None) -> Report | None:
        """Pass signals and commands to the keeper until it reports. Return None if it dies instead."""
        fds = [self._signals.fd, self._keeper.fd] + ([owner.fd] if owner else [])
        while True:
            readable = poll_readable(fds, None)
            self._relay_signals()
            if owner and owner.fd in readable:
                try:
                    self._keeper.send(owner.receive())
                except EOFError:  # A job ends with the program that spawned it.
                    fds.remove(owner.fd)
                    self._keeper.send(Stop())
            if self._keeper.fd in readable:
                try:
                    if report := self._receive_event(owner):
                        return report
                except EOFError:
                    self._keeper.close()
                    return None

    def _relay_signals(self) -> None:
        for number, from_kernel in self._signals.drain():
            if number == signal.SIGTERM:
                self._keeper.send(Stop())
            elif number == signal.SIGINT and self._is_stopping:
                self._keeper.send(Stop(grace_s=0.0))
            # A terminal's keys, such as Ctrl-C, have reached the job already. The kernel's SIGHUP and
            # SIGALRM go to this process alone, so they are relayed.
            elif number in RELAYED and (not from_kernel or number in (signal.SIGHUP, signal.SIGALRM)):
                self._keeper.send(Relay(number))

    def _receive_event(self, owner: Upward | None) -> Report | None:
        """Act on the keeper's next event, and return the report if the job has ended."""
        match event := self._keeper.receive():
            case Started(pid):
                self._job_pid = pid
                if owner:
                    owner.send(event)
            case Stopping():
                self._is_stopping = True
            case Failed(error):
                raise error
            case Ended(report):
                return report
        return None

    def _end_orphans(self, grace_s: float, owner: Upward | None) -> int | None:
        """End the processes of a job whose keeper has died, and return the first one's wait status."""

        def pause(seconds: float) -> None:
            fds = [self._signals.fd] + ([owner.fd] if owner and not owner.closed else [])
            readable = poll_readable(fds, seconds)
            if any(caught.number == signal.SIGINT for caught in self._signals.drain()):
                orphans.kill_at = 0
            if owner and owner.fd in readable:
                try:
                    if isinstance(command := owner.receive(), Stop) and command.grace_s is not None:
                        orphans.kill_at = min(orphans.kill_at, time.monotonic() + command.grace_s)
                except EOFError:
                    owner.close()

        # The kernel hands the keeper's children to this process only once the keeper has fully exited.
        os.waitid(os.P_PID, self._keeper_pid, os.WEXITED | os.WNOWAIT)
        # A child that is older than the keeper was started by a shell that then ran `exec hwlease`.
        orphans = Descendants(pause, since=read_process(self._keeper_pid))
        orphans.first_pid = self._job_pid
        orphans.end_all(grace_s)
        return orphans.first_status
