"""Picks the command, and turns errors into one message and an exit status."""

from __future__ import annotations

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from hwlease import __version__
from hwlease._base.linux import require_linux
from hwlease._base.units import printable
from hwlease.errors import Error, UsageError

COMMANDS = {
    "run": "run a job on devices of its own",
    "batch": "run many jobs, as many at once as fit",
    "ls": "list devices, CPUs, sensors and backends",
    "status": "show who holds what, and who waits and why",
    "stop": "end one of your jobs, or take it out of the queue",
    "history": "list your finished jobs",
    "doctor": "show what each plugin found, or why not",
    "pin": "confine one rank to its block of CPUs",
    "metrics": "export metrics for Prometheus",
    "ray-resources": "print this node's devices for `ray start`",
}

_MODULES = {
    "batch": "hwlease.features.batch.command",
    "history": "hwlease.features.history.command",
    "metrics": "hwlease.integrations.prometheus_command",
    "ray-resources": "hwlease.integrations.ray_command",
}
_ALLOCATIONS_PER_COLLECTION = 100_000
"""More than a launch makes: imports leave no garbage worth looking for."""

_OVERVIEW = """\
usage: hwlease COMMAND ...

Give a job its own accelerators and CPUs, and take them back safely.

commands:
{commands}

options:
  -h, --help      show this help; `hwlease COMMAND --help` shows a command's
  --version       show the version

example:
  hwlease run -n 2 -- python train.py"""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=79, max_help_position=26)  # asking the terminal would import shutil


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parser_for(name: str) -> tuple[argparse.ArgumentParser, Any]:
    module = import_module(_MODULES.get(name, f"hwlease.cli.{name}"))
    examples = "\n".join(f"  {line}" for line in module.EXAMPLE.splitlines())
    parser = _Parser(
        prog=f"hwlease {name}",
        description=module.__doc__,
        epilog=f"example:\n{examples}",
        formatter_class=_Formatter,
        allow_abbrev=False,
    )
    module.configure(parser)
    return parser, module


def _dispatch(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help", "help"):
        commands = "\n".join(f"  {command:<16}{job}" for command, job in COMMANDS.items())
        print(_OVERVIEW.format(commands=commands), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else UsageError.exit_code
    if name == "--version":
        print(f"hwlease {__version__}")
        return 0
    if name not in COMMANDS:
        raise UsageError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
    require_linux(f"`hwlease {name}`")
    parser, module = parser_for(name)
    command: list[str] = []
    if takes_command := getattr(module, "TAKES_COMMAND", False):
        split = rest.index("--") if "--" in rest else len(rest)
        rest, command = rest[:split], rest[split + 1 :]
    args, strays = parser.parse_known_args(rest)
    if strays:
        hint = "; put `--` before the job's command" if takes_command and strays[0][:1] != "-" else ""
        parser.error(f"unexpected {strays[0]!r}{hint}")
    if takes_command:
        args.command = command
        _undo_locale_coercion()
    status: int = module.execute(args)
    return status


def _undo_locale_coercion() -> None:
    """Under the C locale, Python sets LC_CTYPE for itself. The job should not inherit that."""
    if os.environ.get("LC_CTYPE", "").upper() in ("C.UTF-8", "C.UTF8", "UTF-8"):
        with open("/proc/self/environ", "rb") as file:
            _, was_set, after = (b"\0" + file.read()).partition(b"\0LC_CTYPE=")
        del os.environ["LC_CTYPE"]
        if was_set:
            os.environb[b"LC_CTYPE"] = after.partition(b"\0")[0]


def exit_by_signal(number: int) -> NoReturn:
    """A shell's loop stops on Ctrl-C only if its child died of the signal; exit status 130 is not enough."""
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)


def _complain(text: str) -> None:
    with suppress(OSError):
        print("hwlease:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


def _prepare_streams() -> None:
    # A closed standard descriptor would be handed out again, and then be taken for a stream.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for name, mode in (("stdout", 1), ("stderr", 2)):
        if getattr(sys, name) is None:
            setattr(sys, name, open(mode, "w", closefd=False))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")


def main() -> NoReturn:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # hwlease speaks English only, and looking for translations of argparse's words takes 2 ms.
    vars(argparse)["_"] = lambda message: message
    _prepare_streams()
    try:
        try:
            status = _dispatch(sys.argv[1:])
        except SystemExit as leaving:
            status = leaving.code if isinstance(leaving.code, int) else 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_by_signal(signal.SIGINT)
    except BrokenPipeError:
        exit_by_signal(signal.SIGPIPE)
    except Error as error:
        _complain(str(error))
        status = error.exit_code
    except Exception as error:
        if os.environ.get("HWLEASE_DEBUG"):
            sys.excepthook(*sys.exc_info())
        advice = "" if isinstance(error, OSError) else "; this is a bug, and HWLEASE_DEBUG=1 shows where"
        _complain(f"{type(error).__name__}: {error}{advice}")
        status = Error.exit_code
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # tearing the interpreter down would take a tenth of a launch
