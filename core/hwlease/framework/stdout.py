"""Keeping what plugins print off stdout, which is the job's or the application's."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from hwlease._base.descriptors import fork_lock

_muted: set[threading.Thread] = set()
_plugins_threads: set[threading.Thread] = set()
"""Started by a plugin, so no reason to hold back."""


@contextmanager
def to_stderr() -> Iterator[None]:
    """Send what this thread prints to stderr. A block inside another costs next to nothing.

    Descriptor 1, which C code writes to, is the whole process's. It stays where other threads may need it.
    """
    me = threading.current_thread()
    if me in _muted:
        yield
        return
    alone = _plugins_threads.issuperset(thread for thread in threading.enumerate() if thread is not me)
    _muted.add(me)
    try:
        with _whole_process() if alone else _this_thread():
            yield
    finally:
        _muted.discard(me)
        if alone:
            _plugins_threads.update(thread for thread in threading.enumerate() if thread is not me)


def already_muted() -> None:
    """For a probe, whose streams lead away from stdout as it is."""
    _muted.add(threading.current_thread())


@contextmanager
def _whole_process() -> Iterator[None]:
    stream, saved = sys.stdout, None
    _flush(stream)
    with suppress(OSError):  # a daemon may have closed either
        os.fstat(2)
        saved = os.dup(1)
        os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield
    finally:
        sys.stdout = stream
        _flush(stream)
        if saved is not None:
            os.dup2(saved, 1)
            os.close(saved)


def _flush(stream: Any) -> None:
    """C's buffer too: what `printf` leaves there would otherwise come out when the program exits."""
    for each in filter(None, (stream, sys.__stdout__)):
        with suppress(OSError, ValueError, AttributeError):
            each.flush()
    _c_flusher()()


@cache
def _c_flusher() -> Callable[[], object]:
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        stdout, fflush = ctypes.c_void_p.in_dll(libc, "stdout"), libc.fflush
    except (ImportError, OSError, TypeError, ValueError):  # not Linux
        return lambda: None
    return lambda: fflush(stdout)


class _Router:
    """Is stderr to a muted thread, and `stream` to the others."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if threading.current_thread() in _muted else self.stream, name)


# Never dropped: `print` in another thread may be using one, and holds no reference to it.
_routers: dict[int, _Router] = {}


@contextmanager
def _this_thread() -> Iterator[None]:
    with fork_lock:  # any lock would do that a fork cannot leave held
        if sys.stdout is not None and not isinstance(sys.stdout, _Router):
            sys.stdout = _routers.setdefault(id(sys.stdout), _Router(sys.stdout))
    try:
        yield
    finally:
        with fork_lock:
            _muted.discard(threading.current_thread())
            if not _muted and isinstance(sys.stdout, _Router):
                sys.stdout = sys.stdout.stream
