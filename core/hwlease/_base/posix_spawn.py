"""Starting a program with `posix_spawn`, which avoids the cost of copying this process with a fork.

This calls the C library directly, because `os.posix_spawn` has two faults. It cannot set the program's
working folder. And with glibc it starts the program with signals 32 and 33 ignored, which Python cannot
prevent because it rejects those signal numbers.
"""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from hwlease._base.linux import libc
from hwlease._base.procfs import status_field
from hwlease._base.signals import signal_set

# These are `POSIX_SPAWN_SETPGROUP`, `SETSIGDEF` and `SETSIGMASK` in the `spawn.h` of both glibc and musl.
_FLAGS = 0x02 | 0x04 | 0x08
_STRUCT_BYTES = 1024
"""A buffer size that fits `posix_spawnattr_t` and `posix_spawn_file_actions_t` in both glibc and musl."""


def is_available() -> bool:
    """Return whether `spawn` works here, as it does since glibc 2.29 and musl 1.1.24."""
    return hasattr(libc(), "posix_spawn_file_actions_addchdir_np")


def spawn(
    program: str,
    command: Sequence[str],
    environ: Mapping[str, str],
    *,
    streams: Sequence[int],
    folder: str,
    group: int,
    blocked_signals: Iterable[int],
) -> int:
    """Start a program in a process group, and return its pid. Raises OSError if it cannot be executed."""
    attributes, actions = (ctypes.create_string_buffer(_STRUCT_BYTES) for _ in range(2))
    with ExitStack() as stack:
        for name, struct_ in (("posix_spawnattr", attributes), ("posix_spawn_file_actions", actions)):
            _call(f"{name}_init", struct_)
            stack.callback(_call, f"{name}_destroy", struct_)
        _call("posix_spawnattr_setflags", attributes, _FLAGS)
        _call("posix_spawnattr_setpgroup", attributes, group)
        _call("posix_spawnattr_setsigmask", attributes, signal_set(blocked_signals))
        _call("posix_spawnattr_setsigdefault", attributes, _signals_to_reset())
        for number, fd in enumerate(streams):
            _call("posix_spawn_file_actions_adddup2", actions, fd, number)
        _call("posix_spawn_file_actions_addchdir_np", actions, os.fsencode(folder))
        pid, variables = ctypes.c_int(), [f"{name}={value}" for name, value in environ.items()]
        arguments = os.fsencode(program), actions, attributes, _strings(command), _strings(variables)
        _call("posix_spawn", ctypes.byref(pid), *arguments)
    return pid.value


def _call(function: str, *arguments: Any) -> None:
    if code := getattr(libc(), function)(*arguments):
        raise OSError(code, os.strerror(code))


def _strings(texts: Sequence[str]) -> Any:
    """Return a C array of strings that ends with a null pointer."""
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


@cache
def _signals_to_reset() -> bytes:
    """Return the set of signals that the new program must get with their default actions.

    These are SIGPIPE and SIGXFSZ, which Python ignores at its start, and the signals from 32 to below
    SIGRTMIN, which the C library reserves. A reserved signal that this process already ignores is left out.
    """
    ignored = int(status_field("self", "SigIgn") or "0", 16)
    librarys_own = [number for number in range(32, signal.SIGRTMIN) if not ignored >> (number - 1) & 1]
    return signal_set([signal.SIGPIPE, signal.SIGXFSZ, *librarys_own])
