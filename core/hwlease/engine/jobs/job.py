"""A supervised job, as the program that started it sees it."""

from __future__ import annotations

import math
import os
import signal as signals
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from hwlease._base.channel import Channel
from hwlease._base.children import is_open, raising_shortage
from hwlease._base.descriptors import above_streams, explain_exhaustion
from hwlease._base.units import parse_duration, parse_timeout
from hwlease._base.waits import poll_readable, run_async
from hwlease.engine.jobs.protocol import (
    NEVER_STARTED,
    Downward,
    Ended,
    Failed,
    Gone,
    Relay,
    Started,
    Stop,
    Stopping,
)
from hwlease.engine.jobs.publish import say_unless_stalled
from hwlease.engine.jobs.report import Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import Error, Shortage, Timeout, UsageError

if TYPE_CHECKING:
    # Importing the launchers needs Linux, but `hwlease.Job` must be importable on any system.
    from hwlease.engine.jobs.launchers import Launchers

Stream = int | IO[Any] | None

# These are `subprocess.PIPE`, `STDOUT` and `DEVNULL`.
_PIPE, _STDOUT, _DEVNULL = -1, -2, -3
_RECHECK_S = 0.2
"""How often a thread in `wait()` polls the job again, in a program that has several threads.

Another thread may receive the job's report first and close the connection. That wakes no waiting thread.
"""
_BOTH_KILLED = (
    "both supervisors of the job (pid {}) were killed, so there is no report; "
    "whatever still runs of it keeps its devices until it ends"
)

_said: set[str] = set()
"""The history errors that this process has printed. Each is printed once, not again for every job."""


class Job:
    """A command that `Lease.spawn` has started. It has ended only when every one of its processes has."""

    stdin: IO[bytes] | None = None
    stdout: IO[bytes] | None = None
    stderr: IO[bytes] | None = None
    """Each of these three is a pipe if `spawn` was given `subprocess.PIPE` for it, and otherwise None."""

    def __init__(
        self,
        launchers: Launchers,
        spec: JobSpec,
        lease_fds: Sequence[int],
        streams: Sequence[Stream],
        in_background: bool = False,
    ) -> None:
        self._pid = 0
        self._starts_in_background = in_background
        self._report: Report | None = None
        self._failure: Error | None = None
        self._report_at_start = spec.report
        self._lost_supervisors = self._fd_given_out = self._end_was_seen = False
        self._is_being_stopped = False
        self._early_report: Report | None = None
        self._lock, self._owner_pid = threading.RLock(), os.getpid()
        with ExitStack() as on_failure:
            on_failure.callback(self._close_pipes)
            with raising_shortage(), ExitStack() as to_close:
                self._launcher = launchers.start(spec, self._stream_fds(streams, to_close), lease_fds)
            on_failure.callback(self._launcher.close)  # A closed connection makes the launcher stop the job.
            if not (launchers.reuse or in_background):
                self._receive_event()
                if self._failure:
                    raise self._failure
            on_failure.pop_all()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Closing the connection stops a running job. That cannot happen here, because a lease keeps a
        # reference to each job until the job has ended. `is_finalizing` is a default argument because the
        # module's globals may already be gone while Python exits.
        if not is_finalizing() and hasattr(self, "_launcher"):
            self._launcher.close()

    def _close_pipes(self) -> None:
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()

    @property
    def pid(self) -> int:
        """The pid of the job's first process. If the job is still starting, reading this waits for it."""
        self._wait_for_start()
        if self._starts_in_background and not self._pid:
            self.poll()  # The job failed to start, and `poll` raises the error.
        return self._pid

    def _wait_for_start(self) -> None:
        if self._starts_in_background and self._owner_pid == os.getpid():
            with self._lock:
                if not (self._pid or self._is_over):
                    self._receive_event()

    @property
    def _is_over(self) -> bool:
        return self._report is not None or self._failure is not None

    def _receive_waiting_events(self) -> None:
        while not (self._is_over or self._launcher.closed) and poll_readable([self._launcher.fd], 0):
            self._receive_event()

    def _collect(self) -> bool:
        """Return whether the job has ended. If so, close its connection, unless `fileno()` gave it out."""
        with self._lock:
            self._receive_waiting_events()
            if self._is_over and not self._fd_given_out:
                self._launcher.close()
        return self._is_over

    def _receive_event(self) -> None:
        try:
            match self._launcher.peek():
                case Started(pid):
                    self._pid = pid
                case Stopping():
                    self._is_being_stopped = True
                case Gone(ended):
                    self._early_report = ended.report(self._report_at_start.command)
                case Ended(_, history_problem) as ended:
                    self._report = ended.report(self._report_at_start.command)
                    if history_problem and history_problem not in _said:
                        _said.add(history_problem)
                        say_unless_stalled(history_problem)
                case Failed(error) | (Shortage() as error):
                    self._failure = error
            self._launcher.discard()
        except EOFError:
            self._lost_supervisors = True
            self._failure = Error(_BOTH_KILLED.format(self._pid) if self._pid else NEVER_STARTED)

    def _stream_fds(self, streams: Sequence[Stream], to_close: ExitStack) -> list[int]:
        """Open the descriptors that become the job's stdin, stdout and stderr."""
        fds: list[int] = []
        for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
            if stream == _STDOUT and name == "stderr":
                fds.append(fds[1])
                continue
            if stream == _PIPE:
                read_end, write_end = map(above_streams, os.pipe())
                fd, ours = (read_end, write_end) if number == 0 else (write_end, read_end)
                setattr(self, name, open(ours, "wb" if number == 0 else "rb"))  # noqa: SIM115
            elif stream == _DEVNULL or (stream is None and not is_open(number)):
                fd = above_streams(os.open(os.devnull, os.O_RDWR))
            else:
                fd = above_streams(_copy_of(number if stream is None else stream, name))
            to_close.callback(os.close, fd)
            fds.append(fd)
        return fds

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the job ends, for `select` or an event loop.

        It is closed as soon as `poll()`, `wait()` or `stop()` has seen the job's end.
        """
        self._wait_for_start()  # Otherwise the `Started` event would make the descriptor readable too early.
        with self._lock:
            self._fd_given_out = True
            if self._is_over and self._launcher.closed and not self._end_was_seen:
                # `_collect` has closed the connection, but the caller needs a readable descriptor. A new
                # socket whose other end is closed is always readable.
                ours, theirs = Channel.pair()
                theirs.close()
                self._launcher = Downward(ours)
            return self._launcher.fd

    def poll(self) -> Report | None:
        """Return the job's report, or None while any of its processes runs.

        Raises:
            Error: Both supervisors were killed, or this is a forked child of the process that spawned it.
        """
        if self._owner_pid != os.getpid() and self._report is None:
            raise Error("this job belongs to the process that spawned it, not to a forked child")
        with self._lock:
            self._receive_waiting_events()
            if self._is_over:
                self._end_was_seen = True
                self._launcher.close()
        if self._failure:
            raise self._failure
        return self._report

    def wait(self, timeout: float | str | None = None) -> Report:
        """Wait until the job has ended, and return its report.

        Args:
            timeout: The longest time to wait, as seconds or as text such as `"15m"`. None waits for ever.

        Raises:
            Timeout: The job is still running after `timeout`. It is not stopped.
            Error: Both supervisors were killed, so there is no report.
        """
        return self._wait_for(self.poll, parse_timeout(timeout))

    def _wait_for(self, poll: Callable[[], Report | None], seconds: float | None = None) -> Report:
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        while (report := poll()) is None:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise self._timed_out()
            if (fd := self._launcher.fd) >= 0:
                poll_readable([fd], min(left_s, _RECHECK_S) if threading.active_count() > 1 else left_s)
        return report

    async def wait_async(self, timeout: float | str | None = None) -> Report:
        """Do what `wait` does, as a coroutine. Many tasks may wait, and cancelling one stops no job."""
        return await self._wait_for_async(self.poll, parse_timeout(timeout))

    async def _wait_for_async(
        self, poll: Callable[[], Report | None], seconds: float | None = None
    ) -> Report:
        from hwlease.engine.jobs.async_job import until_ended

        wait = until_ended(poll, self._lock, lambda: self._launcher.fd, seconds)
        if (report := await run_async(wait)) is None:
            raise self._timed_out()
        return report

    def _timed_out(self) -> Timeout:
        state = f"(pid {self._pid}) is still running" if self._pid else "is still starting"
        return Timeout(f"the job {state}; wait again, or stop() it")

    def send_signal(self, signal: int) -> None:
        """Send a signal to the job's first process, if that still runs. Use `stop()` to end the whole job.

        Args:
            signal: The signal, such as `signal.SIGUSR1`.

        Raises:
            UsageError: `signal` is not a valid signal.
        """
        if isinstance(signal, bool) or not isinstance(signal, int) or signal not in signals.valid_signals():
            raise UsageError(f"{signal!r:.80} is not a signal; pass one such as signal.SIGUSR1")
        with self._lock:
            self._launcher.send(Relay(int(signal)))

    def stop(self, grace: float | str | None = None, *, wait: bool = True) -> Report | None:
        """Send the job SIGTERM, and send SIGKILL to whatever is left of it when the grace is over.

        Args:
            grace: The time between the two signals. By default it is the one that `spawn` was given.
            wait: Whether to wait until the job has ended.

        Returns:
            The job's report, or None if `wait` is false and the job has not ended yet.

        Raises:
            Error: Both supervisors were killed, so there is no report.
        """
        grace_s = None if grace is None else parse_duration(grace)
        if self.poll() is None:
            with self._lock:
                self._launcher.send(Stop(grace_s))
        return self.wait() if wait else self.poll()

    async def stop_async(self, grace: float | str | None = None) -> Report:
        """Do what `stop` does, as a coroutine. If it is cancelled, the job is still stopped."""
        self.stop(grace, wait=False)
        return await self.wait_async()

    def _stop_for_release(self) -> None:
        with self._lock:
            self._launcher.send(Stop(ends_lease=True))

    def _poll_for_release(self) -> Report | None:
        return self.poll() or self._early_report


class Progress(NamedTuple):
    """What is known of a job before its report arrives. This is internal, whereas `Job` is public."""

    report_at_start: Report
    is_being_stopped: bool
    """Whether anyone is stopping the job. This is known only if launchers are reused, as in a batch."""
    early_report: Report | None
    """A report without energy or watchers' summaries, if the job ended before those were ready."""


def progress_of(job: Job) -> Progress:
    """Return what the supervisors had reported about a job when it was last polled."""
    return Progress(job._report_at_start, job._is_being_stopped, job._early_report)


def _copy_of(stream: int | IO[Any], name: str) -> int:
    try:
        if not isinstance(stream, int) and name != "stdin":
            stream.flush()
        return os.dup(stream if isinstance(stream, int) else stream.fileno())
    except (AttributeError, ValueError, OSError) as error:
        if isinstance(error, OSError):
            explain_exhaustion(error)
        raise UsageError(
            f"{name}= takes an open file, a descriptor or one of subprocess's constants"
        ) from error
