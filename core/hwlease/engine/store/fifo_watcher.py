"""The FIFOs that a waiter sleeps on."""

from __future__ import annotations

from collections.abc import Container, Iterable

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.directory import Store
from hwlease.errors import Error

MOST_WATCHED = 128


class FifoWatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._fifos: dict[str, CloseOnForkFd] = {}
        self.complete = True
        """False when there were too many to watch, so that the waiter must look again by itself."""

    @property
    def fds(self) -> list[int]:
        return [fifo.fd for fifo in self._fifos.values()]

    def watch(self, names: Iterable[str]) -> None:
        """These and no others."""
        wanted = set(names)
        self._drop(self._fifos.keys() - wanted)
        self.complete = True
        for name in wanted - self._fifos.keys():
            try:
                self.complete = len(self._fifos) < MOST_WATCHED
                if self.complete and (fifo := self._store.watch(name)):
                    self._fifos[name] = fifo
            except Error:  # out of descriptors: leave them for the grant itself
                self.close()
                self.complete = False
            if not self.complete:
                return

    def forget(self, fds: Container[int]) -> list[str]:
        """Returns their names."""
        ended = [name for name, fifo in self._fifos.items() if fifo.fd in fds]
        self._drop(ended)
        return ended

    def close(self) -> None:
        self._drop(list(self._fifos))

    def _drop(self, names: Iterable[str]) -> None:
        for name in names:
            self._fifos.pop(name).close()
