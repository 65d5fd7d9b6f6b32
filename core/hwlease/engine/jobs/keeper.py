"""The keeper: the job's parent, which adopts its orphans and holds the lease until all of them are gone.

The keeper leaves the job's process group, so it survives a signal that kills the launcher and the job
together. The job stays in the launcher's group, so a terminal treats it as if hwlease were not there.
"""

from __future__ import annotations

import math
import os
import select
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

import attrs

from hwlease._base.channel import Channel
from hwlease._base.children import fork
from hwlease._base.linux import become_subreaper, name_process
from hwlease._base.messages import say
from hwlease._base.signals import SignalReader
from hwlease._base.units import format_duration
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.result import Energy
from hwlease.engine.jobs.descendants import KEEPER_NAME, Descendants
from hwlease.engine.jobs.first_process import exec_job
from hwlease.engine.jobs.job_fds import JobFds, detach_stdin_and_stdout, join_fds, receive_job
from hwlease.engine.jobs.protocol import Ended, Failed, Published, Relay, Started, Stop, Stopping, Upward
from hwlease.engine.jobs.publish import publish
from hwlease.engine.jobs.report import Ending, Report, with_outcome
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.store.held_grant import announce_job, withdraw_through
from hwlease.errors import CommandError

RELAYED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
"""The signals that the launcher passes on to the job's first process."""

_STORE_CHECK_S = 1.0
_LEFTOVER_WAIT_S = 0.5
_MOST_LEFTOVERS_NAMED = 10


def run_keeper(channel: Channel, _: Sequence[int]) -> None:
    """Run one job after another, until the launcher closes its connection."""
    launcher = Upward(channel)
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    signals = SignalReader((*RELAYED, signal.SIGTERM, signal.SIGCHLD))
    become_subreaper()
    name_process(KEEPER_NAME)
    detach_stdin_and_stdout()
    with suppress(EOFError):
        while not launcher.closed:
            spec, fds = receive_job(launcher)
            with closing(fds):
                try:
                    report = _KeptJob(launcher, signals, spec).run(fds, inherited_mask)
                except CommandError as error:
                    launcher.send(Failed(error))
                    _wait_until_published(launcher, fds)
                else:
                    launcher.send(Ended(report))
                    if not _wait_until_published(launcher, fds):
                        _publish_instead(spec, report, fds)


def _wait_until_published(launcher: Upward, fds: JobFds) -> bool:
    """Return True once the launcher has published the report, or False if it dies first."""
    with suppress(EOFError):
        while not launcher.closed:
            # If `hwlease run` is suspended it cannot release the lease, whose only job is now over.
            if not poll_readable([launcher.fd], _STORE_CHECK_S) and not fds.owner:
                withdraw_through(fds.lease)
            if isinstance(launcher.receive(), Published):
                return True
    return False


def _publish_instead(spec: JobSpec, report: Report, fds: JobFds) -> None:
    report = attrs.evolve(report, energy=Energy.unmeasured("the launcher, which measures it, was killed"))
    publish(spec, report)
    fds.close_lease()
    if fds.owner:
        fds.owner.send(Ended(report))


class _KeptJob:
    """One job in the keeper's care, from its start until its last process is gone."""

    def __init__(self, launcher: Upward, signals: SignalReader, spec: JobSpec) -> None:
        self._launcher, self._signals, self._spec = launcher, signals, spec
        self._processes = Descendants(self._pause)
        self._ended: Ending | None = None
        self._grace_s = spec.grace_s
        self._next_store_check = time.monotonic() + _STORE_CHECK_S

    def run(self, fds: JobFds, blocked_signals: Iterable[int]) -> Report:
        """Start the job and wait for its end. Raises `CommandError` if it cannot be started."""
        spec, processes = self._spec, self._processes
        with announce_job(spec.store, spec.lease_id):
            began = time.monotonic()
            self._start(fds, blocked_signals)
            deadline = began + (math.inf if spec.time_limit_s is None else spec.time_limit_s)
            while processes.reap_and_check() and processes.first_status is None and self._ended is None:
                if (left_s := deadline - time.monotonic()) <= 0:
                    self._ended = "time_limit"
                else:
                    self._pause(left_s)
            ended = self._ended = "exit" if processes.first_status is not None else self._ended or "exit"
            leftovers = self._end_remaining(ended) if processes.reap_and_check() else ()
        return with_outcome(
            spec.report,
            ended,
            processes.first_status,
            wall_s=round(time.monotonic() - began, 3),
            cpu_s=round(processes.cpu_s, 3),
            peak_rss_mib=round(processes.peak_rss_kib / 1024),
            leftovers=leftovers,
        )

    def _start(self, fds: JobFds, blocked_signals: Iterable[int]) -> None:
        try:
            pid, start_channel = fork(
                exec_job, (self._spec, blocked_signals), join_fds(fds.streams, fds.lease)
            )
        except OSError as error:
            raise CommandError(f"cannot start a process: {error.strerror}; see `ulimit -u`") from None
        self._processes.first_pid = pid
        fds.close_stdin_and_stdout()
        if os.getsid(0) == os.getpid():
            # This keeper left the launcher's process group for an earlier job, so this job cannot join it.
            os.setpgid(pid, pid)
            self._signals.drain()
        else:
            os.setsid()
            # Pass on the signals that reached the process group before the job was in it. The job still
            # blocks them, so one that it has received itself is not delivered twice.
            for caught in self._signals.drain():
                os.kill(pid, caught.number)
        with closing(start_channel):
            start_channel.send("start")
            try:
                error_from_job: CommandError = start_channel.receive()
            except EOFError:  # The exec succeeded, and that closed the channel.
                self._launcher.send(Started(pid))
                return
        os.waitpid(pid, 0)
        raise error_from_job

    def _end_remaining(self, ended: Ending) -> tuple[str, ...]:
        """End the job's remaining processes, and return the names of those that outlived its first one."""
        self._launcher.send(Stopping())
        leftovers: tuple[str, ...] = ()
        if ended == "exit":
            self._processes.wait_briefly(_LEFTOVER_WAIT_S)
            running = self._processes.running() if self._processes.reap_and_check() else []
            leftovers = tuple(f"{each.name} (pid {each.pid})" for each in running[:_MOST_LEFTOVERS_NAMED])
            if running and not self._spec.quiet:
                more = f" and {len(running) - len(leftovers)} more" if len(running) > len(leftovers) else ""
                grace = format_duration(self._grace_s)
                _say_unless_blocked(
                    f"ending what the job left running, within {grace}: {', '.join(leftovers)}{more}"
                )
        self._processes.end_all(self._grace_s)
        return leftovers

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
            if self._spec.store.is_asked_to_stop(self._spec.lease_id):
                self._stop("stopped")

    def _handle_command(self) -> None:
        try:
            command = self._launcher.receive()
        except EOFError:
            self._launcher.close()
            self._stop("launcher_died")
            return
        match command:
            case Stop(grace_s):
                self._stop("stopped", grace_s)
            # Once the first process has been reaped, its pid may belong to another process.
            case Relay(number) if self._processes.first_pid and self._processes.first_status is None:
                with suppress(PermissionError):
                    os.kill(self._processes.first_pid, number)

    def _stop(self, why: Ending, grace_s: float | None = None) -> None:
        """Have the job stopped. The first reason is reported, and a later call can only shorten the grace."""
        if grace_s is not None:
            if self._ended is None:
                self._grace_s = grace_s
            self._processes.kill_at = min(self._processes.kill_at, time.monotonic() + grace_s)
        self._ended = self._ended or why


def _say_unless_blocked(text: str) -> None:
    """A full pipe or a paused terminal on stderr must not keep the keeper from ending the job."""
    if select.select((), (2,), (), 0)[1]:
        say(text)
