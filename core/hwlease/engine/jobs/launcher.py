"""The launcher: the keeper's parent and its understudy. It relays signals and measures energy.

Both are subreapers and both hold the lease, so whichever survives ends the job before the lease can end.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable

import attrs

from hwlease._base import procfs
from hwlease._base.channel import Channel
from hwlease._base.children import fork
from hwlease._base.linux import SignalReader, become_subreaper
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.plan import JobMeter
from hwlease.engine.jobs.descendants import Descendants
from hwlease.engine.jobs.ending import publish, with_status
from hwlease.engine.jobs.job_fds import JobFds
from hwlease.engine.jobs.keeper import RELAYED, keep
from hwlease.engine.jobs.report import Report, now
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError
from hwlease.framework.probe import ThriftyForker


class Launcher:
    """Takes over this process, which must have one thread, and supervises one job after another."""

    def __init__(self, forker: ThriftyForker) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        become_subreaper()
        self._forker = forker
        self._keeper_pid, self._keeper = fork(keep, (), ())
        # What is ignored, as SIGHUP is under nohup, stays ignored.
        heeded = [number for number in RELAYED if signal.getsignal(number) is not signal.SIG_IGN]
        self._signals = SignalReader((*heeded, signal.SIGTERM, signal.SIGCHLD))
        self._ending = False
        self._job_pid: int | None = None

    @property
    def has_keeper(self) -> bool:
        return not self._keeper.closed

    def idles_until(self, fd: int) -> bool:
        """False if it has lost its keeper or has been sent SIGTERM, and so will take no other job."""
        while self.has_keeper:
            woken = poll_readable([fd, self._keeper.fd, self._signals.fd], None)
            if self._keeper.fd in woken or any(n == signal.SIGTERM for n, _ in self._signals.drain()):
                break
            if fd in woken:
                return True
        return False

    def supervise(self, spec: JobSpec, files: JobFds, release: Callable[[], None] = lambda: None) -> Report:
        """Run a job, and publish its report. `release` is called once it is gone. Raises `CommandError`."""
        self._ending, self._job_pid = False, None
        meter = JobMeter(spec.energy, self._forker)
        self._forker.stop_keeping()
        try:
            meter.start()
            began, spec = time.monotonic(), spec._replace(report=attrs.evolve(spec.report, started=now()))
            self._keeper.send((spec, files.owner is not None), files.for_keeper)
            files.close_pipes()
            report = self._follow(files.owner)
        except CommandError:
            release()
            raise
        finally:
            energy = meter.finish()
        if report is None:
            status = self._take_over(spec.grace_s, files.owner or Channel(-1))
            report = with_status(
                spec.report, "keeper_died", status, wall_s=round(time.monotonic() - began, 3)
            )
        release()
        files.close_lease()
        report = attrs.evolve(report, energy=energy)
        publish(spec, report)
        return report

    def confirm_report(self) -> None:
        """Until now the keeper would have published it, had this process been killed."""
        self._keeper.send(("published",))

    def dismiss_keeper(self) -> None:
        if self.has_keeper:
            self._keeper.close()
            os.waitpid(self._keeper_pid, 0)

    def _follow(self, owner: Channel | None) -> Report | None:
        """None if the keeper dies."""
        listening = [self._signals.fd, self._keeper.fd] + ([owner.fd] if owner else [])
        while True:
            woken = poll_readable(listening, None)
            self._relay_signals()
            if owner and owner.fd in woken:
                try:
                    self._keeper.send(owner.receive())
                except EOFError:
                    listening.remove(owner.fd)
                    self._keeper.send(("stop", None))
            if self._keeper.fd in woken:
                try:
                    if ended := self._hear_keeper(owner):
                        return ended
                except EOFError:
                    self._keeper.close()
                    return None

    def _relay_signals(self) -> None:
        for number, from_kernel in self._signals.drain():
            if number == signal.SIGTERM:
                self._keeper.send(("stop", None))
            elif number == signal.SIGINT and self._ending:
                self._keeper.send(("stop", 0.0))
            # The terminal's keys have reached the job already; a hang-up comes to the session's leader only.
            elif number in RELAYED and (not from_kernel or number in (signal.SIGHUP, signal.SIGALRM)):
                self._keeper.send(("signal", number))

    def _hear_keeper(self, owner: Channel | None) -> Report | None:
        news, *details = self._keeper.receive()
        if news == "failed":
            raise details[0]
        if news == "started":
            self._job_pid = details[0]
            if owner:
                owner.send((news, *details))
        self._ending = news == "ending"
        return details[0] if news == "ended" else None

    def _take_over(self, grace_s: float, owner: Channel) -> int | None:
        """End the orphans of a dead keeper, and return the first process's wait status."""

        def pause(seconds: float) -> None:
            woken = poll_readable([self._signals.fd] + [owner.fd] * (not owner.closed), seconds)
            if any(caught.number == signal.SIGINT for caught in self._signals.drain()):
                brood.kill_at = 0
            if owner.fd in woken:
                try:
                    if (shorter_s := owner.receive()[1]) is not None:
                        brood.kill_at = min(brood.kill_at, time.monotonic() + shorter_s)
                except EOFError:
                    owner.close()

        os.waitid(os.P_PID, self._keeper_pid, os.WEXITED | os.WNOWAIT)  # only then are its orphans ours
        # Older children were inherited from a shell that exec'd hwlease.
        brood = Descendants(pause, since=procfs.read_process(self._keeper_pid))
        brood.first_pid = self._job_pid
        brood.end_all(grace_s)
        return brood.first_status
