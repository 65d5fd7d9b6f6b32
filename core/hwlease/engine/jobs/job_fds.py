"""The descriptors that travel with a job, from its owner to its launcher to its keeper.

A socket carries descriptors as a plain list. Only this module knows their order: the job's three streams,
then the lease's descriptors, and last the connection to the owner if there is one.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from hwlease._base.channel import Channel
from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.jobs.protocol import Downward, Run, Stopping, Upward
from hwlease.engine.jobs.spec import JobSpec


class JobFds:
    """A supervisor's own copies of a job's descriptors, which it must `close()`."""

    def __init__(self, streams: Sequence[int], lease: Sequence[int], owner: int | None = None) -> None:
        self._stdin, self._stdout, self._stderr = map(CloseOnForkFd, streams)
        self._lease = [CloseOnForkFd(fd) for fd in lease]
        self.owner = None if owner is None else Upward(Channel(owner))

    @property
    def streams(self) -> list[int]:
        return [self._stdin.fd, self._stdout.fd, self._stderr.fd]

    @property
    def stderr(self) -> int:
        return self._stderr.fd

    @property
    def lease(self) -> list[int]:
        return [each.fd for each in self._lease]

    def close_stdin_and_stdout(self) -> None:
        """Call this once the job has started, or a pipe would stay open after the job had closed it."""
        self._stdin.close()
        self._stdout.close()

    def close_stderr(self) -> None:
        self._stderr.close()

    def close_fifo(self) -> None:
        """Close this copy of the lease's FIFO. Waiters wake only when every copy is closed."""
        self._lease[-1].close()

    def close_lease(self) -> None:
        for each in self._lease:
            each.close()

    def close(self) -> None:
        self.close_stdin_and_stdout()
        self.close_stderr()
        self.close_lease()
        if self.owner:
            self.owner.close()


def join_fds(streams: Sequence[int], lease: Sequence[int]) -> list[int]:
    return [*streams, *lease]


def split_fds(fds: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    """Return the streams and the lease's descriptors from a list that `join_fds` made."""
    return fds[:3], fds[3:]


def send_job(
    supervisor: Downward, spec: JobSpec, streams: Sequence[int], lease: Sequence[int], owner: int | None
) -> bool:
    """Tell a supervisor to run a job, and return False if that supervisor is gone."""
    fds = join_fds(streams, lease) + ([] if owner is None else [owner])
    return supervisor.send(Run(spec, has_owner=owner is not None), fds)


def receive_job(sender: Upward) -> tuple[JobSpec, JobFds]:
    """Wait for a job from `send_job`. Raises EOFError once the sender is gone."""
    command, fds = sender.receive_with_fds()
    assert isinstance(command, Run)
    owner = fds.pop() if command.has_owner else None
    return command.spec, JobFds(*split_fds(fds), owner)


def detach_stdin_and_stdout() -> None:
    """Point a supervisor's own stdin and stdout at /dev/null, since they may be the job's pipes too."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)


def announce_stop(spec: JobSpec, fds: JobFds) -> None:
    """Tell the owner that its job is about to get SIGTERM.

    An `Executor` needs this because a task that handles SIGTERM may return early, with an incomplete result.
    The owner of a job from `Lease.spawn` is not told: `Job.fileno()` must become readable only at the job's
    end.
    """
    if spec.ends_lease and fds.owner:
        fds.owner.send(Stopping())
