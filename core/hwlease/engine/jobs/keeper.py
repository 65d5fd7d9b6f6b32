"""The keeper: the job's parent, which adopts its orphans and holds the lease until all of them are gone.

The keeper is never in the job's process group, so it survives a signal that kills that group. Under
`hwlease run` the job stays in the launcher's group, so a terminal treats it as if hwlease were not there.
A spawned job has a group to itself.
"""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import attrs

from hwlease._base.channel import Channel
from hwlease._base.linux import become_subreaper, name_process
from hwlease._base.procfs import own_peak_rss_kib
from hwlease._base.signals import SignalReader
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.result import Energy
from hwlease.engine.jobs.descendants import KEEPER_NAME, Descendants, is_in_group
from hwlease.engine.jobs.first_process import fork_job
from hwlease.engine.jobs.job_fds import JobFds, announce_stop, detach_stdin_and_stdout, receive_job
from hwlease.engine.jobs.protocol import Ended, Failed, Published, Relay, Started, Stop, Stopping, Upward
from hwlease.engine.jobs.publish import call_ending_hooks, publish, say_unless_stalled
from hwlease.engine.jobs.report import Ending, Report, with_outcome
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.store.held_grant import announce_job, withdraw_through
from hwlease.errors import CommandError, Shortage

if TYPE_CHECKING:
    from hwlease.engine.jobs.cpu_check import CpuCheck

RELAYED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
"""The signals that the launcher passes on to the job's first process."""

_STORE_CHECK_S = 1.0
_LEFTOVER_WAIT_S = 0.5
_GROWTH_BEFORE_EXEC = 1.25
"""The most memory that the job's first process uses before its exec, as a multiple of the keeper's."""


def run_keeper(channel: Channel, _: Sequence[int], in_launchers_group: bool) -> None:
    """Run one job after another, until the launcher closes its connection."""
    launcher = Upward(channel)
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    signals = SignalReader((*RELAYED, signal.SIGTERM, signal.SIGCHLD))
    become_subreaper()
    name_process(KEEPER_NAME)
    detach_stdin_and_stdout()
    if not in_launchers_group:
        os.setsid()
    with suppress(EOFError):
        while not launcher.closed:
            spec, fds = receive_job(launcher)
            with closing(fds):
                try:
                    report = _KeptJob(launcher, signals, spec, fds).run(inherited_mask, in_launchers_group)
                except (CommandError, Shortage) as error:
                    launcher.send(Failed(error))
                    _wait_until_published(launcher, fds)
                else:
                    launcher.send(Ended.of(report))
                    if not _wait_until_published(launcher, fds):
                        _publish_instead(spec, report, fds)


def _wait_until_published(launcher: Upward, fds: JobFds) -> bool:
    """Return True once the launcher has published the report, or False if it dies first."""
    # Waiters wake when the last copy of the lease's FIFO is closed. Close the keeper's copy now, because a
    # slow watcher can delay the report until after the lease is released.
    fds.close_fifo()
    with suppress(EOFError):
        while not launcher.closed:
            # Under `hwlease run` the launcher releases the lease. If it stays silent it may be suspended, as
            # after Ctrl-Z, so the keeper releases the lease instead.
            if not poll_readable([launcher.fd], _STORE_CHECK_S) and not fds.owner:
                withdraw_through(fds.lease)
            if isinstance(launcher.receive(), Published):
                return True
    return False


def _publish_instead(spec: JobSpec, report: Report, fds: JobFds) -> None:
    """Do the launcher's part of ending a job, since the launcher has been killed."""
    report = attrs.evolve(report, energy=Energy.unmeasured("the launcher, which measures it, was killed"))
    history_problem = publish(spec, report)
    fds.close_lease()
    if fds.owner:
        fds.owner.send(Ended.of(report, history_problem))
    fds.close_stderr()
    call_ending_hooks(spec, report)


class _KeptJob:
    """The keeper's state for one job, from the job's start until its last process is gone."""

    def __init__(self, launcher: Upward, signals: SignalReader, spec: JobSpec, fds: JobFds) -> None:
        self._launcher, self._signals, self._spec, self._fds = launcher, signals, spec, fds
        self._processes = Descendants(self._pause)
        self._ended: Ending | None = None
        self._stopped_by: str | None = None
        self._stop_reason: str | None = None
        self._grace_s = spec.grace_s
        self._cpu_check: CpuCheck | None = None
        self._next_store_check = time.monotonic() + _STORE_CHECK_S

    def run(self, blocked_signals: Iterable[int], in_launchers_group: bool) -> Report:
        """Start the job and wait for its end. Raises `CommandError` or `Shortage` if it cannot be started."""
        spec, fds, processes = self._spec, self._fds, self._processes
        with announce_job(spec.store, spec.lease_id):
            began = time.monotonic()
            self._start(blocked_signals, in_launchers_group)
            deadline = began + (math.inf if spec.time_limit_s is None else spec.time_limit_s)
            while processes.reap_and_check() and processes.first_status is None and self._ended is None:
                if (left_s := deadline - time.monotonic()) <= 0:
                    self._ended = "time_limit"
                else:
                    self._pause(left_s)
            ended = self._ended = "exit" if processes.first_status is not None else self._ended or "exit"
            left_running: tuple[str, ...] = ()
            if processes.reap_and_check():
                self._launcher.send(Stopping())
                if ended == "exit":
                    ended, left_running = self._announce_leftovers(fds.stderr, ran_s=time.monotonic() - began)
                else:
                    announce_stop(spec, fds)
                processes.end_all(self._grace_s)
        # Linux's peak includes the time between fork and exec, when the job is a copy of the keeper. So even
        # `true` seems as large as the keeper, and only a clearly larger peak is the job's own.
        is_jobs_peak = processes.peak_rss_kib > own_peak_rss_kib() * _GROWTH_BEFORE_EXEC
        return with_outcome(
            spec.report,
            ended,
            processes.first_status,
            wall_s=round(time.monotonic() - began, 3),
            cpu_s=round(processes.cpu_s, 3),
            peak_rss_mib=round(processes.peak_rss_kib / 1024) if is_jobs_peak else None,
            leftovers=left_running,
            stopped_by=self._stopped_by if ended == "stopped" else None,
            stop_reason=self._stop_reason if ended == "stopped" else None,
        )

    def _start(self, blocked_signals: Iterable[int], in_launchers_group: bool) -> None:
        if in_launchers_group:
            pid = fork_job(self._spec, self._fds, blocked_signals, before_exec=self._leave_group)
        else:
            from hwlease.engine.jobs.own_group import start_in_own_group

            self._signals.drain()  # Discard the signals that were meant for an earlier job.
            pid = start_in_own_group(self._spec, self._fds, blocked_signals)
        self._processes.first_pid = pid
        self._fds.close_stdin_and_stdout()
        self._launcher.send(Started(pid))

    def _leave_group(self, job_pid: int) -> None:
        os.setsid()
        # Pass on the signals that reached the process group before the job was in it. The job still blocks
        # these signals, so if it has received one directly too, the kernel merges the two copies.
        for caught in self._signals.drain():
            os.kill(job_pid, caught.number)

    def _announce_leftovers(self, jobs_stderr: int, ran_s: float) -> tuple[Ending, tuple[str, ...]]:
        """Print which processes outlive the job's first. Return how the job has ended, and their names."""
        from hwlease.engine.jobs import leftovers

        processes, exited_at = self._processes, time.monotonic()
        processes.wait_briefly(_LEFTOVER_WAIT_S)
        # After a SIGTERM to the whole group, a trainer is expected to outlive the shell that started it.
        is_expected = processes.signalled_group is not None
        if is_expected or not processes.reap_and_check() or not (running := processes.running()):
            return "exit", ()
        # Only a job that exited with 0 can count as abandoned. A failed job keeps its own exit status.
        abandoned = processes.first_status == 0 and leftovers.were_abandoned(
            running, exited_s_ago=time.monotonic() - exited_at, ran_s=ran_s
        )
        say_unless_stalled(leftovers.notice(running, abandoned, self._grace_s), jobs_stderr)
        return "abandoned" if abandoned else "exit", leftovers.names(running)

    def _pause(self, seconds: float) -> None:
        """Sleep for up to `seconds`, and act on any signal, command or `hwlease stop` that has come."""
        fds = [self._signals.fd] if self._launcher.closed else [self._signals.fd, self._launcher.fd]
        readable = poll_readable(fds, min(seconds, self._next_store_check - time.monotonic()))
        if any(caught.number == signal.SIGTERM for caught in self._signals.drain()):
            self._stop("stopped")
        if self._launcher.fd in readable:
            self._handle_command()
        if time.monotonic() >= self._next_store_check:
            self._next_store_check = time.monotonic() + _STORE_CHECK_S
            self._spec.store.restore_lease_record(self._spec.lease_id, self._spec.lease_record)
            if self._ended is None and self._spec.store.is_asked_to_stop(self._spec.lease_id):
                self._obey_stop_request()
            if self._ended is None and self._spec.report.cpus:
                self._check_cpus()

    def _check_cpus(self) -> None:
        from hwlease.engine.jobs.cpu_check import CpuCheck

        self._cpu_check = self._cpu_check or CpuCheck(self._spec.cpus, self._processes.running)
        if warning := self._cpu_check.enforce():
            say_unless_stalled(warning, self._fds.stderr)

    def _obey_stop_request(self) -> None:
        from hwlease.engine.store.stop_requests import read_stop_request

        if request := read_stop_request(self._spec.store, self._spec.lease_id):
            self._stopped_by, self._stop_reason = request
            self._stop("stopped")
            if request.is_from_another_user:
                # A quiet job, or one that a program has spawned, has no closing line to say so.
                say_unless_stalled(f"the job is being stopped {request.describe()}", self._fds.stderr)

    def _handle_command(self) -> None:
        try:
            command = self._launcher.receive()
        except EOFError:
            self._launcher.close()
            self._stop("launcher_died")
            return
        match command:
            case Stop(grace_s, reached_group, reason):
                if self._ended is None:
                    self._stop_reason = reason
                if reached_group is not None:
                    self._processes.signalled_group = reached_group
                self._stop("stopped", grace_s)
            # Once the first process has been reaped, its pid may belong to another process.
            case Relay(number, reached_group) if self._processes.first_status is None:
                if (pid := self._processes.first_pid) and not is_in_group(pid, reached_group):
                    with suppress(PermissionError):
                        os.kill(pid, number)

    def _stop(self, why: Ending, grace_s: float | None = None) -> None:
        """Have the job stopped. The first call's `why` is reported. Later calls only shorten the grace."""
        if grace_s is not None:
            if self._ended is None:
                self._grace_s = grace_s
            self._processes.kill_at = min(self._processes.kill_at, time.monotonic() + grace_s)
        self._ended = self._ended or why
