"""The launchers of the jobs that a program spawns. Each is a process that the fork server starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from hwlease._base.channel import Channel
from hwlease._base.children import DirectForker, Forker
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.job_fds import JobFds, join_fds, receive_job, send_job, split_fds
from hwlease.engine.jobs.launcher import Launcher
from hwlease.engine.jobs.protocol import NEVER_STARTED, Downward, Ended, Event, Failed, Idle, Upward
from hwlease.engine.jobs.publish import call_ending_hooks
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError, Error, Shortage
from hwlease.framework.probe import ProbeCache


class Launchers:
    """Gives each job a launcher. With `reuse`, a launcher and its keeper stay for the next job.

    Forking those two processes is most of what a short job costs, so `hwlease batch` reuses them. With
    `reuse`, only one thread may start jobs, and that thread does not wait for each job to start. A
    `CommandError` or a `Shortage` is then raised later, by `Job.poll()`.
    """

    def __init__(self, forker: Forker, reuse: bool = False) -> None:
        self._forker, self.reuse = forker, reuse
        self._kept: dict[int, Downward] = {}

    def start(self, spec: JobSpec, streams: Sequence[int], lease_fds: Sequence[int]) -> Downward:
        """Start a job, and return the connection that takes its commands and brings its events.

        If a launcher for this one job cannot start, the first event is a `Shortage`.
        """
        if not self.reuse:
            return Downward(self._forker.start(_run_launcher_once, spec, fds=join_fds(streams, lease_fds)))
        ours, theirs = Channel.pair()
        try:
            with closing(theirs):
                launcher = self._idle_launcher() or self._new_launcher()
                self._kept[launcher.fd] = launcher
                if not send_job(launcher, spec, streams, lease_fds, owner=theirs.fd):
                    raise Error(NEVER_STARTED)
        except BaseException:
            ours.close()
            raise
        return Downward(ours)

    def close(self) -> None:
        """Close the connections to the kept launchers. Each launcher exits once its job has ended."""
        while self._kept:
            self._kept.popitem()[1].close()

    def _new_launcher(self) -> Downward:
        """Start a launcher, and wait until it has its keeper. Raises `Shortage`."""
        launcher = Downward(self._forker.start(_run_launcher))
        try:
            with suppress(EOFError):  # The caller notices a dead launcher when it sends the job.
                launcher.receive()
        except BaseException:
            launcher.close()
            raise
        return launcher

    def _idle_launcher(self) -> Downward | None:
        for fd in poll_readable(list(self._kept), 0) if self._kept else ():
            launcher = self._kept.pop(fd)
            with suppress(EOFError, Shortage):
                # An idle launcher sends nothing after `Idle`, so a readable connection means that it died.
                if isinstance(launcher.receive(), Idle) and not poll_readable([fd], 0):
                    return launcher
            launcher.close()
        return None


def _run_launcher(channel: Channel, _: Sequence[int]) -> None:
    """Supervise one job after another, until the program that started this launcher closes `channel`."""
    os.setsid()
    program, launcher = Upward(channel), Launcher(ProbeCache(DirectForker(), keep=True), shares_group=False)
    program.send(Idle())
    with closing(launcher), suppress(EOFError):
        while launcher.wait_for_next_job(program.fd):
            spec, fds = receive_job(program)
            _run_job(launcher, spec, fds, on_idle=lambda: program.send(Idle()))


def _run_launcher_once(owner: Channel, job_fds: Sequence[int], spec: JobSpec) -> None:
    """Supervise one job, whose owner has the other end of the channel."""
    os.setsid()
    fds = JobFds(*split_fds(job_fds), owner=os.dup(owner.fd))
    with closing(Launcher(ProbeCache(DirectForker()), shares_group=False)) as launcher:
        # `fds` has a copy of this channel. The original was needed only in case `Launcher()` raised a
        # `Shortage`, which `run_child` sends on it.
        owner.close()
        _run_job(launcher, spec, fds, on_idle=lambda: None)


def _run_job(launcher: Launcher, spec: JobSpec, fds: JobFds, on_idle: Callable[[], object]) -> None:
    """Supervise a job, and tell its owner how it ended. `on_idle` is called if another job may follow."""
    report = None
    with closing(fds):
        assert fds.owner
        try:
            report = launcher.supervise(spec, fds)
            outcome: Event = Ended.of(report, launcher.history_problem)
        except Shortage as shortage:
            # Idle supervisors would use up two processes that the running jobs may need.
            launcher.close()
            fds.close_lease()
            outcome = Failed(shortage)
        except CommandError as error:
            outcome = Failed(error)
        # Send `Idle` before the outcome, so that the program can reuse this launcher as soon as it sees the
        # job end.
        if launcher.has_keeper and not spec.job_ended_hooks:
            on_idle()
        fds.close_stderr()
        fds.owner.send(outcome)
        launcher.confirm_report()
        if report:
            call_ending_hooks(spec, report)
    if launcher.has_keeper and spec.job_ended_hooks:
        on_idle()
