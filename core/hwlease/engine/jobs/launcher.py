"""The launcher: the keeper's parent. It relays signals, measures energy and publishes the report.

If the keeper is killed, the launcher adopts the job's processes and ends them itself.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import attrs

from hwlease._base.children import fork
from hwlease._base.linux import become_subreaper
from hwlease._base.procfs import read_process
from hwlease._base.signals import Caught, SignalReader
from hwlease._base.units import utc_timestamp
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.job_meter import JobMeter
from hwlease.engine.jobs.descendants import Descendants
from hwlease.engine.jobs.job_fds import JobFds, announce_stop, send_job
from hwlease.engine.jobs.keeper import RELAYED, run_keeper
from hwlease.engine.jobs.protocol import (
    Command,
    Downward,
    Ended,
    Failed,
    Gone,
    Published,
    Relay,
    Started,
    Stop,
    Stopping,
    Upward,
)
from hwlease.engine.jobs.publish import publish, say_unless_stalled
from hwlease.engine.jobs.report import Report, as_given_back, as_stopped, with_outcome
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.jobs.witness import Witness
from hwlease.errors import CommandError, Shortage
from hwlease.framework.probe import ProbeCache

if TYPE_CHECKING:
    from hwlease.engine.jobs.watchers import Watchers

_KEEP_PROBES_S = 1.0
"""How long an idle launcher keeps its energy probes. An open driver prevents the reset of a card."""


class Launcher:
    """Makes this process a launcher, and forks its keeper. The process must have only one thread.

    Args:
        probes: Starts the probes that measure a job's energy, and may keep them for the next job.
        shares_group: Whether the job stays in this process's group. If so, only one job may be run.

    Raises:
        Shortage: There is no process or descriptor for the keeper.
    """

    def __init__(self, probes: ProbeCache, *, shares_group: bool) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        become_subreaper()
        self._probes, self._watcher_probes = probes, ProbeCache(probes.forker, keep=not shares_group)
        self._keeper_pid, channel = fork(run_keeper, (shares_group,), ())
        self._keeper = Downward(channel)
        # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
        relayed = [number for number in RELAYED if signal.getsignal(number) is not signal.SIG_IGN]
        self._witness: Witness | None = None
        try:
            self._signals = SignalReader((*relayed, signal.SIGTERM, signal.SIGCHLD))
            self._witness = Witness() if shares_group else None
        except BaseException:
            self.close()
            raise
        self._is_stopping = self._group_was_stopped = False
        self._ends_lease = False
        """Whether the owner will release the lease as soon as it hears that the job's processes are gone."""
        self._job_pid: int | None = None
        self._unrelayed: list[Caught] = []
        self.history_problem: str | None = None
        """Why the latest job could not be added to the history, if it could not."""

    @property
    def has_keeper(self) -> bool:
        return not self._keeper.closed

    def wait_for_next_job(self, fd: int) -> bool:
        """Return True once `fd` is readable, or False if the keeper dies or SIGTERM arrives first."""
        fds = [fd, self._keeper.fd, self._signals.fd]
        while self.has_keeper:
            if not (readable := poll_readable(fds, _KEEP_PROBES_S)):
                self._probes.close_kept()
                readable = poll_readable(fds, None)
            if self._keeper.fd in readable or any(each.number == signal.SIGTERM for each in self._drain()):
                break
            if fd in readable:
                return True
        return False

    def supervise(self, spec: JobSpec, fds: JobFds, release: Callable[[], None] = lambda: None) -> Report:
        """Run a job to its end, call `release`, and publish the report.

        The caller must call `confirm_report` afterwards. Raises `CommandError` or `Shortage` if the job
        cannot be started.
        """
        self._is_stopping, self._job_pid, self._unrelayed = False, None, []
        self._ends_lease = spec.ends_lease
        meter = JobMeter(spec.energy, self._probes)
        if not spec.ends_lease:  # This launcher gets no further job, so it need not keep the meter's probes.
            self._probes.stop_keeping()
        ended, watchers = None, self._start_watchers(spec, fds)
        try:
            meter.start()
            began, now = time.monotonic(), time.time()
            spec = spec._replace(
                report=attrs.evolve(
                    spec.report,
                    started=utc_timestamp(now),
                    started_ms=int(now % 1 * 1000),
                    cwd=spec.cwd or spec.report.cwd,
                )
            )
            send_job(self._keeper, spec, fds.streams, fds.lease, fds.owner.fd if fds.owner else None)
            fds.close_stdin_and_stdout()
            ended = self._wait_for_end(fds, watchers)
        except (CommandError, Shortage):
            release()
            raise
        finally:
            if watchers:
                watchers.ask_to_finish()
            energy = meter.finish(ended.short_report.cpu_s if ended else None)
            if watchers and not ended:
                # Wait for the watchers' summaries only if the job has started. Otherwise there is no report
                # to put them in.
                while not watchers.wait_a_moment() and self._job_pid:
                    pass
                watchers.close()
        if ended:
            report = ended.report(spec.report.command)
            if self._group_was_stopped:
                report = as_stopped(report)
            if spec.is_reservation:
                report = as_given_back(report)
        else:
            # The keeper has died. `_end_orphans` treats every child of this process as part of the job, so
            # end the probes and the witness first.
            self._probes.stop_keeping()
            self._watcher_probes.stop_keeping()
            self._close_witness()
            announce_stop(spec, fds)
            status = self._end_orphans(spec.grace_s, fds.owner)
            report = with_outcome(
                spec.report, "keeper_died", status, wall_s=round(time.monotonic() - began, 3)
            )
        release()
        fds.close_lease()
        if watchers:
            self._wait_for_summaries(watchers, report, fds.owner)
        report = attrs.evolve(report, energy=energy, plugins=watchers.summaries if watchers else {})
        self.history_problem = publish(spec, report, watchers.closing_words if watchers else ())
        return report

    def _start_watchers(self, spec: JobSpec, fds: JobFds) -> Watchers | None:
        if not spec.watch_hooks:
            return None
        from hwlease.engine.jobs.watchers import Watchers

        return Watchers(spec, self._keeper_pid, self._watcher_probes, fds.stderr)

    def _wait_for_summaries(self, watchers: Watchers, report: Report, owner: Upward | None) -> None:
        """Wait for the watchers. If any is late, tell the owner that it may release the lease already."""
        while not watchers.wait_a_moment():
            with suppress(EOFError):
                while owner and not owner.closed and poll_readable([owner.fd], 0):
                    self._receive_command(owner)
            if owner and self._ends_lease:
                owner.send(Gone(Ended.of(report)))
                owner = None

    def _receive_command(self, owner: Upward) -> Command:
        command = owner.receive()
        self._ends_lease |= isinstance(command, Stop) and command.ends_lease
        return command

    def confirm_report(self) -> None:
        """Tell the keeper that the report is published. Without this, the keeper would publish it too."""
        self._keeper.send(Published())

    def close(self) -> None:
        """Have the keeper and the witness exit, and wait until they have."""
        had_keeper = self.has_keeper
        self._keeper.close()
        self._close_witness()
        while had_keeper and os.WIFSTOPPED(os.waitpid(self._keeper_pid, os.WUNTRACED)[1]):
            os.kill(self._keeper_pid, signal.SIGCONT)

    def _close_witness(self) -> None:
        if self._witness:
            self._witness.close()
            self._witness = None

    def _wait_for_end(self, job_fds: JobFds, watchers: Watchers | None) -> Ended | None:
        """Pass signals and commands to the keeper until it reports. Return None if it dies instead."""
        owner = job_fds.owner
        fds = [self._signals.fd, self._keeper.fd] + ([owner.fd] if owner else [])
        while True:
            watched = watchers.fds if watchers else []
            readable = poll_readable(fds + watched, None)
            self._relay_signals()
            for fd in watched:
                if watchers and fd in readable and (reason := watchers.receive(fd)) and not self._is_stopping:
                    self._keeper.send(Stop(reason=reason))
                    say_unless_stalled(f"stopping the job: {reason}", job_fds.stderr)
            if owner and owner.fd in readable:
                try:
                    self._keeper.send(self._receive_command(owner))
                except EOFError:  # A job ends with the program that spawned it.
                    fds.remove(owner.fd)
                    self._keeper.send(Stop())
            if self._keeper.fd in readable:
                try:
                    if ended := self._receive_event(owner):
                        return ended
                except (EOFError, Shortage) as error:
                    # The keeper has died or run out of resources. If the job has started, its processes may
                    # still run, and the caller must end them instead of raising the error.
                    if isinstance(error, Shortage) and self._job_pid is None:
                        raise
                    self._keeper.close()
                    return None

    def _drain(self) -> list[Caught]:
        """Return the signals that have arrived, other than SIGCHLD."""
        arrived = self._signals.drain()
        if any(caught.number == signal.SIGCHLD for caught in arrived):
            # SIGCHLD may mean that the keeper was suspended. Resume it, since it enforces the time limit.
            os.kill(self._keeper_pid, signal.SIGCONT)
        return [caught for caught in arrived if caught.number != signal.SIGCHLD]

    def _relay_signals(self) -> None:
        self._unrelayed += self._drain()
        # Hold signals back until the keeper has reported the job's pid. That pid is needed below, to
        # recognise a signal that the job has sent to its own group.
        while self._unrelayed and self._job_pid is not None:
            caught = self._unrelayed.pop(0)
            sender = self._witness.sender_to_group(caught) if self._witness else None
            group = None if sender is None else os.getpgrp()
            if group is not None:
                # `timeout` signals first this process and then its whole group, so drop the second copy.
                arrived = self._unrelayed + self._drain()
                self._unrelayed = [each for each in arrived if each.number != caught.number]
            if caught.number == signal.SIGINT and self._is_stopping:  # Ctrl-C cuts the grace short.
                self._keeper.send(Stop(grace_s=0.0))
            elif caught.number != signal.SIGTERM:
                self._keeper.send(Relay(caught.number, group))
            elif group is None:
                self._keeper.send(Stop())
            # A script that ends its own helpers with `kill 0` is not being stopped.
            elif sender != self._job_pid:
                self._group_was_stopped |= not self._is_stopping
                self._keeper.send(Stop(reached_group=group))

    def _receive_event(self, owner: Upward | None) -> Ended | None:
        """Act on the keeper's next event, and return it if the job has ended."""
        match event := self._keeper.receive():
            case Started(pid):
                self._job_pid = pid
                if owner:
                    owner.send(event)
                self._relay_signals()
            case Stopping():
                self._is_stopping = True
            case Failed(error):
                raise error
            case Ended():
                return event
        return None

    def _end_orphans(self, grace_s: float, owner: Upward | None) -> int | None:
        """End the processes of a job whose keeper has died, and return its first process's wait status."""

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
        # A child that is older than the keeper is not the job's. It comes from `helper & exec hwlease run`.
        orphans = Descendants(pause, since=read_process(self._keeper_pid))
        orphans.first_pid = self._job_pid
        orphans.end_all(grace_s)
        return orphans.first_status
