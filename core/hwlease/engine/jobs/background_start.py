"""Deciding whether `spawn` may return before its job has started, so that an event loop can go on."""

from __future__ import annotations

import os
import re

from hwlease.engine.jobs.exec import find_program
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError

_ELF_MAGIC = b"\x7fELF"
_ELF_MACHINE = slice(18, 20)
_INTERPRETER = re.compile(rb"#![ \t]*(/[^ \t\n\0]+)")


def may_start_in_background(spec: JobSpec) -> bool:
    """Return whether this thread runs an event loop, and the job's command can be expected to start."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return _is_runnable(spec)


def _is_runnable(spec: JobSpec) -> bool:
    """Return whether the command is a program for this machine, or a script whose interpreter exists.

    False means only that the job has to be started to find out, which also gives the exact error.
    """
    cwd = spec.cwd or os.curdir
    try:
        head = _head(os.path.join(cwd, find_program(spec.report.command, spec.environ, cwd)))
        if interpreter := _INTERPRETER.match(head):
            return os.path.isfile(interpreter[1]) and os.access(interpreter[1], os.X_OK)
        return head.startswith(_ELF_MAGIC) and head[_ELF_MACHINE] == _head("/proc/self/exe")[_ELF_MACHINE]
    except (CommandError, OSError):
        return False


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(256)
