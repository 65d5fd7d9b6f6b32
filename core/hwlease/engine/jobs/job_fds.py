"""The descriptors that travel with a job, from its owner to its launcher to its keeper."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease._base.channel import Channel
from hwlease._base.descriptors import CloseOnForkFd


class JobFds:
    """Takes over `fds`: the job's three streams, the lease's, and last the owner's channel, if any."""

    def __init__(self, fds: Sequence[int], has_owner: bool) -> None:
        self.owner = Channel(fds[-1]) if has_owner else None
        self._streams = [CloseOnForkFd(fd) for fd in fds[:3]]
        self._lease = [CloseOnForkFd(fd) for fd in fds[3 : len(fds) - has_owner]]

    @property
    def lease_fds(self) -> list[int]:
        return [each.fd for each in self._lease]

    @property
    def for_job(self) -> list[int]:
        return [each.fd for each in self._streams] + self.lease_fds

    @property
    def for_keeper(self) -> list[int]:
        return self.for_job + ([self.owner.fd] if self.owner else [])

    def close_pipes(self) -> None:
        """Whoever is at the other end of the job's stdin or stdout must see the job close it."""
        for stream in self._streams[:2]:
            stream.close()

    def close_lease(self) -> None:
        for each in self._lease:
            each.close()

    def close(self) -> None:
        for each in filter(None, (*self._streams, *self._lease, self.owner)):
            each.close()
