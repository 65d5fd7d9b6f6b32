"""Keeping what plugins print off stdout, which belongs to the job or to the program that uses hwlease."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TextIO

from hwlease._base.linux import libc

_is_diverted = False
_started_by_plugins: set[threading.Thread] = set()


@contextmanager
def to_stderr() -> Iterator[None]:
    """Send whatever is written to stdout, from Python, from C or by a child process, to stderr instead.

    All threads share stdout, so diverting it would also divert the output of the program's other threads. If
    the program has other threads, nothing is diverted. Threads that a plugin has started do not count.
    """
    global _is_diverted
    if _is_diverted or _other_threads() - _started_by_plugins:
        yield
        return
    stream, saved_fd = sys.stdout, None
    _flush(stream)
    with suppress(OSError):  # A daemon may have closed its stdout or its stderr.
        os.fstat(2)
        saved_fd = os.dup(1)
        os.dup2(2, 1)
    sys.stdout, _is_diverted = sys.stderr, True
    try:
        yield
    finally:
        sys.stdout, _is_diverted = stream, False
        _flush(stream)
        if saved_fd is not None:
            os.dup2(saved_fd, 1)
            os.close(saved_fd)
        _started_by_plugins.update(_other_threads())


def stop_diverting() -> None:
    """Make `to_stderr` do nothing from now on. A probe calls this, since its stdout is not the user's."""
    global _is_diverted
    _is_diverted = True


def _other_threads() -> set[threading.Thread]:
    return set(threading.enumerate()) - {threading.current_thread()}


def _flush(stream: TextIO) -> None:
    for each in filter(None, (stream, sys.__stdout__)):
        with suppress(OSError, ValueError, AttributeError):
            each.flush()
    # Flush C's buffer too. Otherwise the text from a plugin's `printf` would stay there, and reach the real
    # stdout when the program exits.
    _c_flush_function()()


@cache
def _c_flush_function() -> Callable[[], object]:
    try:
        import ctypes

        stdout, fflush = ctypes.c_void_p.in_dll(libc(), "stdout"), libc().fflush
    except (ImportError, OSError, TypeError, ValueError):  # Only Linux has C's stdout under this name.
        return lambda: None
    return lambda: fflush(stdout)
