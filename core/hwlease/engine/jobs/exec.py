"""Replacing this process with the user's program. `run`, `batch`, `spawn` and `pin` all end up here."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from hwlease._base.children import raising_shortage
from hwlease.errors import CommandError


def find_program(command: Sequence[str], environ: Mapping[str, str], cwd: str = "") -> str:
    """Return the file that a shell in `cwd` would run for a command, or raise `CommandError`."""
    name = command[0]
    folders = [""] if "/" in name else os.get_exec_path(environ)
    paths = [os.path.join(folder, name) for folder in folders if name]
    for path in paths:
        if os.path.isfile(file := os.path.join(cwd, path)) and os.access(file, os.X_OK):
            return path
    if found := next(filter(os.path.exists if "/" in name else os.path.isfile, paths), None):
        problem = "is a directory" if os.path.isdir(found) else "is not executable; try `chmod +x`"
        raise CommandError(f"cannot run {name!r}: {found} {problem}")
    advice = "check its spelling and PATH"
    if " " in name:
        advice = "give the words separately, or use `sh -c '...'`"
    elif "=" in name:
        advice = "put `env` in front to set a variable"
    raise CommandError(f"cannot run {name!r}: command not found; {advice}", 127)


def exec_program(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command, as a shell's `exec` would. Raises `CommandError` or `Shortage`."""
    program = find_program(command, environ)
    # Python ignores these two signals for itself, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        with raising_shortage():
            _exec_file(program, command, environ)
    except FileNotFoundError:
        problem = "its interpreter is missing; check its #! line, and that it has no Windows line ends"
    except OSError as error:
        problem = (
            "it is not a program for this machine" if error.errno == errno.ENOEXEC else str(error.strerror)
        )
    raise CommandError(f"cannot run {command[0]!r}: {problem}")


def _exec_file(program: str, command: Sequence[str], environ: Mapping[str, str]) -> None:
    try:
        os.execve(program, list(command), environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC or _is_binary(program):
            raise
    # Shells run a text file that has no #! line as a shell script.
    os.execve("/bin/sh", ["sh", program, *command[1:]], environ)


def _is_binary(program: str) -> bool:
    with open(program, "rb") as file:
        return b"\0" in file.read(256)
