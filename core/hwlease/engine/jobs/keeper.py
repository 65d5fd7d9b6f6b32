"""The keeper: the job's parent, which adopts its orphans and holds the lease until all of them are gone.

It leaves the job's process group, so that what kills the launcher and the job together spares it. The job
stays in the launcher's group, so the terminal needs no handling at all.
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
from hwlease._base.linux import SignalReader, become_subreaper, name_process
from hwlease._base.units import format_duration
from hwlease._base.waits import poll_readable
from hwlease.engine.energy.result import Energy
from hwlease.engine.jobs.descendants import KEEPER_NAME, Descendants
from hwlease.engine.jobs.ending import let_go_of_streams, publish, say, with_status
from hwlease.engine.jobs.exec import exec_job
from hwlease.engine.jobs.job_fds import JobFds
from hwlease.engine.jobs.report import Ending, Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import LEASE
from hwlease.engine.store.held_grant import withdraw_through
from hwlease.engine.store.model import job_marker
from hwlease.errors import CommandError, Error

RELAYED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
"""What the launcher passes on to the job's first process."""

_TICK_S = 1.0
_LINGER_S = 0.5
_MOST_NAMED = 10


def keep(launcher: Channel, _: Sequence[int]) -> None:
    """Keep one job after another, until the launcher hangs up."""
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    signals = SignalReader((*RELAYED, signal.SIGTERM, signal.SIGCHLD))
    become_subreaper()
    name_process(KEEPER_NAME)
    let_go_of_streams()
    with suppress(EOFError):
        while not launcher.closed:
            (spec, has_owner), fds = launcher.receive_with_fds()
            with closing(JobFds(fds, has_owner)) as files:
                try:
                    report = _Watch(launcher, signals, spec).run(files, inherited_mask)
                except CommandError as error:
                    launcher.send(("failed", error))
                    _await_confirmation(launcher, files)
                else:
                    launcher.send(("ended", report))
                    if not _await_confirmation(launcher, files):
                        _publish_instead(spec, report, files)


def _await_confirmation(launcher: Channel, files: JobFds) -> bool:
    """False if the launcher dies before it has published the report."""
    with suppress(EOFError):
        while not launcher.closed:
            # A suspended launcher must not keep a lease whose only job is over.
            if not poll_readable([launcher.fd], _TICK_S) and not files.owner:
                withdraw_through(files.lease_fds)
            if launcher.receive()[0] == "published":
                return True
    return False


def _publish_instead(spec: JobSpec, report: Report, files: JobFds) -> None:
    report = attrs.evolve(report, energy=Energy.unmeasured("the launcher, which measures it, was killed"))
    publish(spec, report)
    files.close_lease()
    if files.owner:
        files.owner.send(("ended", report))


class _Watch:
    """Over one job."""

    def __init__(self, launcher: Channel, signals: SignalReader, spec: JobSpec) -> None:
        self._launcher, self._signals, self._spec = launcher, signals, spec
        self._brood = Descendants(self._pause)
        self._ended: Ending | None = None
        self._grace_s = spec.grace_s
        self._next_tick = time.monotonic() + _TICK_S

    def run(self, files: JobFds, blocked: Iterable[int]) -> Report:
        spec, brood = self._spec, self._brood
        with self._announce_job():
            began = time.monotonic()
            self._start(files, blocked)
            deadline = began + (math.inf if spec.time_limit_s is None else spec.time_limit_s)
            while brood.lives() and brood.first_status is None and self._ended is None:
                if (left := deadline - time.monotonic()) <= 0:
                    self._ended = "time_limit"
                else:
                    self._pause(left)
            ended = self._ended = "exit" if brood.first_status is not None else self._ended or "exit"
            leftovers = self._wind_up(ended) if brood.lives() else ()
        return with_status(
            spec.report,
            ended,
            brood.first_status,
            wall_s=round(time.monotonic() - began, 3),
            cpu_s=round(brood.cpu_s, 3),
            peak_rss_mib=round(brood.peak_rss_kib / 1024),
            leftovers=leftovers,
        )

    def _announce_job(self) -> Claims:
        """Tells `hwlease stop` that someone is listening."""
        try:
            claims = self._spec.store.claims()
        except Error:
            return Claims(())
        claims.lock_marker(job_marker(self._spec.lease_id))
        return claims

    def _start(self, files: JobFds, blocked: Iterable[int]) -> None:
        try:
            pid, gate = fork(exec_job, (self._spec, blocked), files.for_job)
        except OSError as error:
            raise CommandError(f"cannot start a process: {error.strerror}; see `ulimit -u`") from None
        self._brood.first_pid = pid
        files.close_pipes()
        if os.getsid(0) == os.getpid():  # this keeper left the launcher's group for an earlier job
            os.setpgid(pid, pid)
            self._signals.drain()
        else:
            os.setsid()
            # Signals for the group that came before the job existed. Later ones merge with its own copy.
            for caught in self._signals.drain():
                os.kill(pid, caught.number)
        gate.send("open")
        try:
            failure = gate.receive()
        except EOFError:
            self._launcher.send(("started", pid))
        else:
            os.waitpid(pid, 0)
            raise failure
        finally:
            gate.close()

    def _wind_up(self, ended: Ending) -> tuple[str, ...]:
        self._launcher.send(("ending",))
        leftovers: tuple[str, ...] = ()
        if ended == "exit":
            self._brood.linger(_LINGER_S)
            running = self._brood.running() if self._brood.lives() else []
            leftovers = tuple(f"{process.name} (pid {process.pid})" for process in running[:_MOST_NAMED])
            if running and not self._spec.quiet:
                more = f" and {len(running) - _MOST_NAMED} more" * (len(running) > _MOST_NAMED)
                grace = format_duration(self._grace_s)
                self._say_aside(
                    f"ending what the job left running, within {grace}: {', '.join(leftovers)}{more}"
                )
        self._brood.end_all(self._grace_s)
        return leftovers

    def _say_aside(self, text: str) -> None:
        """Unless stderr is a full pipe or a paused terminal, which must not keep anything alive."""
        if select.select((), (2,), (), 0)[1]:
            say(text)

    def _pause(self, seconds: float) -> None:
        fds = [self._signals.fd] + [self._launcher.fd] * (not self._launcher.closed)
        woken = poll_readable(fds, min(seconds, self._next_tick - time.monotonic()))
        if any(caught.number == signal.SIGTERM for caught in self._signals.drain()):
            self._stop("stopped")
        if self._launcher.fd in woken:
            self._obey_launcher()
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK_S
            self._spec.store.restore(LEASE + self._spec.lease_id, self._spec.lease_record)
            if self._spec.store.is_asked_to_stop(self._spec.lease_id):
                self._stop("stopped")

    def _obey_launcher(self) -> None:
        try:
            order, argument = self._launcher.receive()
        except EOFError:
            self._launcher.close()
            self._stop("launcher_died")
            return
        if order == "stop":
            self._stop("stopped", argument)
        # Until it is reaped, its pid is still its own.
        elif self._brood.first_pid and self._brood.first_status is None:
            with suppress(PermissionError):
                os.kill(self._brood.first_pid, argument)

    def _stop(self, why: Ending, grace_s: float | None = None) -> None:
        if grace_s is not None and self._ended is None:
            self._grace_s = grace_s
        if grace_s is not None:
            self._brood.kill_at = min(self._brood.kill_at, time.monotonic() + grace_s)
        self._ended = self._ended or why
