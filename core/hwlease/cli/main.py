"""The `hwlease` program: it runs one command, and turns any error into a message and an exit status."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.linux import require_linux
from hwlease._base.log import debug_traceback
from hwlease._base.messages import say
from hwlease._base.signals import exit_by_signal, exit_on_signals_as_init
from hwlease._base.version import VERSION
from hwlease.cli import startup
from hwlease.cli.commands import load_command
from hwlease.errors import Error, UsageError


def main() -> NoReturn:
    startup.postpone_garbage_collection()
    _open_closed_streams()
    exit_on_signals_as_init()
    try:
        try:
            _run(sys.argv[1:])
        except OSError as error:
            explain_exhaustion(error)
            raise
    except KeyboardInterrupt:
        exit_by_signal(signal.SIGINT)
    except BrokenPipeError:
        exit_by_signal(signal.SIGPIPE)
    except Error as error:
        say(*str(error).split("\n"))
        sys.exit(error.exit_code)
    except Exception as error:
        debug_traceback(error)
        advice = "" if isinstance(error, OSError) else "; this is a bug, and HWLEASE_DEBUG=1 shows where"
        say(*f"{type(error).__name__}: {error}{advice}".split("\n"))
        sys.exit(Error.exit_code)


def _run(arguments: Sequence[str]) -> NoReturn:
    match arguments:
        case []:
            print(_overview(), file=sys.stderr)
            sys.exit(UsageError.exit_code)
        case ["--version", *_]:
            _print_and_exit(f"hwlease {VERSION}")
        case ["help"] | ["help", "help" | "-h" | "--help", *_] | ["-h" | "--help", *_]:
            _print_and_exit(_overview())
        case ["help", name, *_]:
            _print_and_exit(load_command(name).parser.format_help().rstrip())
    require_linux(f"`hwlease {arguments[0]}`")
    command = load_command(arguments[0])
    args = command.parse(arguments[1:])
    if command.takes_command:
        _undo_locale_coercion()
    status = command.execute(args)
    sys.stdout.flush()
    if command.is_third_party:
        # A plugin's command may count on `atexit` handlers, and on its open files being flushed.
        sys.exit(status)
    startup.exit_without_teardown(status)


def _overview() -> str:
    from hwlease.cli.overview import overview

    return overview()


def _print_and_exit(text: str) -> NoReturn:
    print(text, flush=True)
    sys.exit(0)


def _open_closed_streams() -> None:
    """Open /dev/null in place of a closed stdin, stdout or stderr.

    With stderr closed, for example, the next open file would become descriptor 2 and receive our messages.
    """
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for name, number in (("stdout", 1), ("stderr", 2)):
        if getattr(sys, name) is None:
            setattr(sys, name, open(number, "w", closefd=False))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")


def _undo_locale_coercion() -> None:
    """Give the job the user's LC_CTYPE. Under the C locale, Python has changed that variable (PEP 538)."""
    if os.environ.get("LC_CTYPE", "").upper() in ("C.UTF-8", "C.UTF8", "UTF-8"):
        with open("/proc/self/environ", "rb") as file:
            _, was_set, after = (b"\0" + file.read()).partition(b"\0LC_CTYPE=")
        del os.environ["LC_CTYPE"]
        if was_set:
            os.environb[b"LC_CTYPE"] = after.partition(b"\0")[0]
