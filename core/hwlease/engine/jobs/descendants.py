"""A supervisor's descendants: reaping those that have ended, and ending the rest."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence

from hwlease._base.procfs import ProcessInfo, descendants, has_handler, own_pid

KEEPER_NAME = "hwlease-keeper"
WITNESS_NAME = "signal-witness"
"""The name of the process that detects signals to a whole process group (see `witness.py`).

The name lacks the word hwlease. Otherwise `pkill -USR1 hwlease` would hit the witness too, and the launcher
would conclude that the whole group, including the job, has had the signal.
"""

_SHELLS = ("sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "mksh", "yash", "csh", "tcsh", "fish")
_LOG_FILTERS = (
    *("tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "ts", "tr", "sort", "pv", "logger"),
    *("gzip", "pigz", "bzip2", "xz", "zstd"),
)
"""Programs that people pipe a job's output through. Each exits by itself at the end of its input."""
_MPI_PROGRAMS = ("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "prterun")
_BYPASSED = ("timeout", *_MPI_PROGRAMS)
"""Wrappers that must not get SIGTERM. Their commands get it instead, and they exit when their commands do.

Each would send the signal to its command's whole process group, which includes a trainer's data workers.
Open MPI would also kill its ranks within a second.
"""
_LATE_SHARE, _LONGEST_LATE_S = 0.2, 5.0
"""In the last fifth of the grace, and at most its last 5 s, any process that has not had SIGTERM gets it."""
_RESCAN_S = 0.5
_KILL_AGAIN_S = 0.1


class Descendants:
    """All the processes below this one, which must be a subreaper so that it adopts their orphans.

    Args:
        pause: Sleeps for up to that many seconds. It returns early when a child ends or a command arrives.
        since: If given, children that are older than this process are not the job's and are left alone.
    """

    def __init__(self, pause: Callable[[float], None], since: ProcessInfo | None = None) -> None:
        self.first_pid: int | None = None
        self.first_status: int | None = None
        """The wait status of the job's first process, once that has been reaped."""
        self.cpu_s, self.peak_rss_kib = 0.0, 0
        """What the reaped processes used, together with the children that they had reaped themselves."""
        self.kill_at = float("inf")
        """The monotonic time at which the grace ends. `pause` may make it earlier while `end_all` runs."""
        self.signalled_group: int | None = None
        """A process group whose members have had SIGTERM from somebody else, and must not get it again."""
        self._pause, self._since = pause, since

    def reap_and_check(self) -> bool:
        """Reap the children that have ended, and return whether any process of the job is left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.cpu_s += usage.ru_utime + usage.ru_stime
                self.peak_rss_kib = max(self.peak_rss_kib, usage.ru_maxrss)
                if pid == self.first_pid and self.first_status is None:
                    self.first_status = status
        except ChildProcessError:
            return False
        return self._since is None or bool(descendants(self._since))

    def wait_briefly(self, seconds: float) -> None:
        """Give the processes up to `seconds` to end by themselves."""
        deadline = time.monotonic() + seconds
        while self.reap_and_check() and (left_s := deadline - time.monotonic()) > 0:
            self._pause(left_s)

    def running(self) -> list[ProcessInfo]:
        """Return the processes that have not ended, with each parent before its children."""
        return [process for process in descendants(self._since) if not process.zombie]

    def end_all(self, grace_s: float) -> None:
        """Send each process SIGTERM at most once, and SIGKILL after the grace.

        SIGTERM goes at once only to this process's children and to the children of shells, since a shell
        passes no signal on. Any other process is left to its parent, so that a trainer keeps its data workers
        while it saves. It gets SIGTERM when it is orphaned, or shortly before the SIGKILL. The `tee` of
        `train | tee log` gets it only that late, or the trainer's next print would fail and abort the save.

        This returns only when all are gone, because a process that is stuck in a driver uses its device.
        """
        self.kill_at = min(self.kill_at, time.monotonic() + grace_s)
        late_s = min(grace_s * _LATE_SHARE, _LONGEST_LATE_S)
        me, is_first_round = own_pid(), True
        signalled: set[tuple[int, int]] = set()
        suspended: set[tuple[int, int]] = set()
        filters: set[int] = set()
        must_outlast: set[int] = set()
        while self.reap_and_check():
            running, left_s = self.running(), self.kill_at - time.monotonic()
            parents = {me}  # The children of these processes are stopped in this round.
            # Signal the children of shells in the first round only. A child that appears later may have been
            # started by the shell's SIGTERM trap in order to save the job's work.
            if is_first_round:
                parents.update(process.pid for process in running if _is_shell(process))
                signalled.update(
                    each.identity for each in running if is_in_group(each.pid, self.signalled_group)
                )
                filters = _log_filters(running)
                must_outlast = _shells_that_must_outlast(running) - filters
            to_suspend = must_outlast & {each.parent for each in running if each.pid not in filters}
            for process in _without_nested_jobs(running):
                is_due = process.parent in parents or process.identity in suspended
                if is_due and process.pid in to_suspend and left_s > late_s:
                    # Suspend the shell until its children are gone, so that it starts no further command.
                    suspended.add(process.identity)
                    process.send(signal.SIGSTOP)
                    continue
                if (is_due and process.pid not in filters) or left_s <= late_s:
                    signals = _stop_signals(process)
                    if signal.SIGTERM not in signals:
                        parents.add(process.pid)
                    if process.identity not in signalled:
                        signalled.add(process.identity)
                        process.send(*signals, signal.SIGCONT)
                if is_first_round:
                    process.send(signal.SIGCONT)  # A suspended worker would hold up its parent's save.
            is_first_round = False
            if left_s <= 0:
                for process in running:
                    process.send(signal.SIGKILL)
                self._pause(_KILL_AGAIN_S)
            else:
                self._pause(min(left_s - late_s if left_s > late_s else left_s, _RESCAN_S))


def is_in_group(pid: int, group: int | None) -> bool:
    """Return whether a process belongs to a process group. None stands for no group."""
    try:
        return group is not None and os.getpgid(pid) == group
    except OSError:
        return False


def _stop_signals(process: ProcessInfo) -> list[int]:
    """Return the signals that stop a process. If they lack SIGTERM, its children must be stopped too."""
    if process.name in _BYPASSED:
        return []
    if process.perl_script() == "parallel":
        # After a SIGTERM, GNU parallel kills its commands within 0.35 s. After a SIGHUP it starts no more
        # commands, and waits for those that run (`man parallel`, under `--termseq` and SIGHUP).
        return [signal.SIGHUP]
    return [signal.SIGTERM]


def _shells_that_must_outlast(processes: Sequence[ProcessInfo]) -> set[int]:
    """Return the pids of the shells between MPI or GNU parallel and a trainer, as in `mpirun train.sh`.

    If such a shell died at once, MPI would kill the trainer, and parallel would close the trainer's output.
    A shell with a SIGTERM handler is left out, since its trap may be what makes the trainer save.
    """
    above = {each.pid for each in processes if each.name in _MPI_PROGRAMS or each.perl_script() == "parallel"}
    shells: set[int] = set()
    for process in processes:
        if (process.parent in above or process.parent in shells) and _is_shell(process):
            shells.add(process.pid)
    return {pid for pid in shells if not has_handler(pid, signal.SIGTERM)}


def _is_shell(process: ProcessInfo) -> bool:
    # The file's name may have a version or a variant after it, as in `ksh93`, `zsh-5.9` and `bash-static`.
    return process.program().partition("-")[0].rstrip("0123456789.") in _SHELLS


def _log_filters(processes: Sequence[ProcessInfo]) -> set[int]:
    """Return the pids of the filters that read what another of these processes prints.

    Besides the programs in `_LOG_FILTERS`, any program counts that has no SIGTERM handler while an earlier
    process of its pipeline has a handler, such as `perl` in `train | perl stamp.pl`. The trainer in
    `zcat data | train` does not count, because `zcat` has no handler.
    """
    filters = {each for each in _readers(processes, processes) if each.name in _LOG_FILTERS}
    writers = {each for each in processes if has_handler(each.pid, signal.SIGTERM) and not _is_shell(each)}
    unreached = filters.union(set(processes) - writers)
    while writers := _readers(unreached, writers):
        unreached -= writers
        filters |= writers
    return {each.pid for each in filters}


def _readers(processes: Iterable[ProcessInfo], writers: Iterable[ProcessInfo]) -> set[ProcessInfo]:
    """Return the processes whose stdin is a pipe to which one of the writers prints."""
    outputs = {writer.pipe(fd) for writer in writers for fd in (1, 2)} - {None}
    return {each for each in processes if each.pipe(0) in outputs}


def _without_nested_jobs(processes: Sequence[ProcessInfo]) -> list[ProcessInfo]:
    """Leave out the processes of nested jobs. Their keepers send SIGTERM, and a repeat could abort a save.

    The witnesses of nested jobs are left out too. If a witness got SIGTERM, its launcher would conclude that
    the nested job has had the signal already, and would not pass it on.
    """
    keepers = {process.pid for process in processes if process.name == KEEPER_NAME}
    below: set[int] = set()
    for process in processes:
        if process.parent in keepers or process.parent in below:
            below.add(process.pid)
    return [process for process in processes if process.pid not in below and process.name != WITNESS_NAME]
