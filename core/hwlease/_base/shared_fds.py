"""Sharing a descriptor, so that a thousand asyncio tasks that wait for one job need only one descriptor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease._base.fork_hooks import register_own_fork_hooks


@dataclass
class _Shared:
    descriptor: CloseOnForkFd
    users: int = 0


_by_key: dict[Hashable, _Shared] = {}
register_own_fork_hooks(child=_by_key.clear)


@contextmanager
def shared_fd(key: Hashable, open_fd: Callable[[], int]) -> Iterator[int]:
    """Give every user of a key the same descriptor. The first user opens it, and the last closes it."""
    with fork_lock:
        if key not in _by_key:
            _by_key[key] = _Shared(CloseOnForkFd(open_fd()))
        shared = _by_key[key]
        shared.users += 1
    try:
        yield shared.descriptor.fd
    finally:
        with fork_lock:
            shared.users -= 1
            if not shared.users and _by_key.get(key) is shared:
                del _by_key[key]
                shared.descriptor.close()


def is_in_use(key: Hashable) -> bool:
    """Return whether a key's descriptor has a user."""
    return key in _by_key
