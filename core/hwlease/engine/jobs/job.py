"""A supervised job, as the program that started it sees it."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any

from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.units import parse_duration, parse_timeout
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.report import Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import Error, Timeout, UsageError

if TYPE_CHECKING:
    from hwlease.engine.jobs.launchers import Launchers

Stream = int | IO[Any] | None

_PIPE, _STDOUT, _DEVNULL = -1, -2, -3  # subprocess's constants
_RECHECK_S = 0.2
"""Another thread may take the last message, and close the channel that this one sleeps on."""
_BOTH_KILLED = (
    "both supervisors of the job (pid {}) were killed, so there is no report; "
    "whatever still runs of it keeps its devices until it ends"
)
_NEVER_HEARD_OF = "the job's launcher was killed, or could not be started"


class Job:
    """Made by `Lease.spawn`. It has ended only when every one of its processes has."""

    pid: int
    """Of the job's first process."""
    stdin: IO[bytes] | None = None
    stdout: IO[bytes] | None = None
    stderr: IO[bytes] | None = None
    """Set where `subprocess.PIPE` was asked for."""

    def __init__(
        self, launchers: Launchers, spec: JobSpec, lease_fds: Sequence[int], streams: Sequence[Stream]
    ) -> None:
        self.pid = 0
        self._report: Report | None = None
        self._failure: Error | None = None
        self._abandoned = False
        self._lock, self._owner_pid = threading.Lock(), os.getpid()
        with ExitStack() as borrowed:
            fds = self._stream_fds(streams, borrowed)
            self._channel = launchers.start(spec, [*fds, *lease_fds])
        if not launchers.standing:
            try:
                self._hear()
            except BaseException:
                self._channel.close()  # which stops the job
                raise
            if self._failure:
                raise self._failure

    def _hear(self) -> None:
        try:
            news, detail = self._channel.receive()
        except EOFError:
            self._abandoned = True
            news, detail = "failed", Error(_BOTH_KILLED.format(self.pid) if self.pid else _NEVER_HEARD_OF)
        if news == "started":
            self.pid = detail
            return
        self._report, self._failure = (detail, None) if news == "ended" else (None, detail)
        self._channel.close()

    def _stream_fds(self, streams: Sequence[Stream], borrowed: ExitStack) -> list[int]:
        fds: list[int] = []
        for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
            if stream == _STDOUT and name == "stderr":
                fds.append(fds[1])
                continue
            if stream == _PIPE:
                read_end, write_end = os.pipe()
                fd, ours = (read_end, write_end) if number == 0 else (write_end, read_end)
                setattr(self, name, open(ours, "wb" if number == 0 else "rb"))  # noqa: SIM115
            elif stream == _DEVNULL:
                fd = os.open(os.devnull, os.O_RDWR)
            else:
                fd = _copy_of(number if stream is None else stream, name)
            borrowed.callback(os.close, fd)
            fds.append(fd)
        return fds

    def fileno(self) -> int:
        """Readable once the job has ended, for `select` or an event loop. Closed when that has been seen."""
        return self._channel.fd

    def poll(self) -> Report | None:
        """The report, or None while the job runs."""
        if self._owner_pid != os.getpid() and self._report is None:
            raise Error("this job belongs to the process that spawned it, not to a forked child")
        with self._lock:
            while not self._channel.closed and poll_readable([self._channel.fd], 0):
                self._hear()
        if self._failure:
            raise self._failure
        return self._report

    def wait(self, timeout: float | str | None = None) -> Report:
        """Raises `Timeout` if the job is still running after `timeout`."""
        seconds = parse_timeout(timeout)
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        while (report := self.poll()) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"the job (pid {self.pid}) is still running; wait again, or stop() it")
            if (fd := self._channel.fd) >= 0:
                poll_readable([fd], min(left, _RECHECK_S) if threading.active_count() > 1 else left)
        return report

    def stop(self, grace: float | str | None = None, *, wait: bool = True) -> Report | None:
        """Send every process SIGTERM, and SIGKILL after the job's grace or after `grace`.

        Returns the report; with `wait=False`, None at once if the job has not ended yet.
        """
        grace_s = None if grace is None else parse_duration(grace)
        if self.poll() is None:
            with self._lock:
                self._channel.send(("stop", grace_s))
        return self.wait() if wait else self.poll()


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
