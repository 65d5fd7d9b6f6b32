"""Watching the FIFOs of leases and earlier waiters, so that a waiter wakes when a lease or a wait ends."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.directory import Store
from hwlease.engine.store.held_grant import holder_fifos
from hwlease.engine.store.model import Demand
from hwlease.engine.store.queue_entries import QueueEntry
from hwlease.errors import Error

MOST_WATCHED = 128
"""Each watched FIFO costs a descriptor, and a process may usually open only 1,024."""


class FifoWatcher:
    """The FIFOs that one waiter has open. `fds` are the descriptors that it polls."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._fifos: dict[str, CloseOnForkFd] = {}
        self.complete = True
        """False if there were too many FIFOs to watch them all. The waiter must then retry on a timer."""

    @property
    def fds(self) -> list[int]:
        return [fifo.fd for fifo in self._fifos.values()]

    def watch(self, listing: Sequence[str], demand: Demand, waiters: Iterable[QueueEntry]) -> None:
        """Watch `waiters`, and the leases of devices or CPUs if `demand` needs those. Close other FIFOs."""
        wanted = {*holder_fifos(listing, demand), *(entry.fifo_name for entry in waiters)}
        self._drop(self._fifos.keys() - wanted)
        self.complete = True
        for name in wanted - self._fifos.keys():
            try:
                self.complete = len(self._fifos) < MOST_WATCHED
                if self.complete and (fifo := self._store.watch(name)):
                    self._fifos[name] = fifo
            except Error:
                # This process has run out of descriptors. Close the FIFOs, so that a lease can be made.
                self.close()
                self.complete = False
            if not self.complete:
                return

    def forget(self, fds: Container[int]) -> None:
        """Stop watching these descriptors."""
        self._drop([name for name, fifo in self._fifos.items() if fifo.fd in fds])

    def close(self) -> None:
        self._drop(list(self._fifos))

    def _drop(self, names: Iterable[str]) -> None:
        for name in names:
            self._fifos.pop(name).close()
