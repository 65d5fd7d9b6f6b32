"""Finding and loading commands.

A command is a module with a docstring, `configure(parser)` and `execute(args) -> int`. It may also have
`EXAMPLE`, which its help shows, and `TAKES_COMMAND = True`, which puts the words after `--` in
`args.command`. An optional `on_bad_flags(flags, command)` is called when the flags cannot be parsed.
`TAKES_PLUGIN_FLAGS = True` adds the flags of `hwlease_add_options`, whose values go into `args.flag_values`.

`_BUILT_IN` lists the commands of this package. All others are entry points in the group `hwlease.commands`.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from hwlease._base.entry_points import EntryPoint, installed
from hwlease._base.log import debug, debug_traceback
from hwlease.errors import Error, UsageError
from hwlease.framework.stdout import to_stderr

_OWN_DISTRIBUTION = "hwlease"
_BUILT_IN = {
    name: EntryPoint(name, f"hwlease.cli.{name}", _OWN_DISTRIBUTION)
    for name in ("run", "ls", "status", "stop", "pin")
}


class Command:
    """An imported command with its parser. Creating one raises `Error` if the command is broken."""

    def __init__(self, entry_point: EntryPoint) -> None:
        self._entry_point = entry_point
        self.is_third_party = entry_point.distribution != _OWN_DISTRIBUTION
        with self._guard():
            module = entry_point.load()
            self._execute = module.execute
            self._on_bad_flags = getattr(module, "on_bad_flags", None)
            self.takes_command = bool(getattr(module, "TAKES_COMMAND", False))
            description = (module.__doc__ or "").strip()
            self.summary = description.partition("\n")[0]
            example = "".join(f"\n  {line}" for line in getattr(module, "EXAMPLE", "").splitlines())
            self.parser = _Parser(
                prog=f"hwlease {entry_point.name}",
                description=description,
                epilog=f"example:{example}" if example else None,
                formatter_class=_Formatter,
                allow_abbrev=False,
            )
            module.configure(self.parser)
            self.parser.lacks_plugin_flags = bool(getattr(module, "TAKES_PLUGIN_FLAGS", False))
            if self.parser.lacks_plugin_flags:
                self.parser.set_defaults(flag_values=b"")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse the words that follow the command's name, or raise `UsageError`."""
        flags, job_command = list(arguments), []
        if self.takes_command and "--" in flags:
            split = flags.index("--")
            flags, job_command = flags[:split], flags[split + 1 :]
        flags = list(map(_with_home_folder, flags))
        try:
            args, unknown = self.parser.parse_known_args(flags)
            if unknown and (names := self.parser.add_plugin_flags()):
                from hwlease.framework.plugin_flags import pack_values

                args, unknown = self.parser.parse_known_args(flags)
                args.flag_values = pack_values(args, names)
            if unknown:
                from hwlease.cli.near_misses import explain_unknown

                self.parser.error(explain_unknown(unknown[0], flags, self.parser, self.takes_command))
        except UsageError:
            if self._on_bad_flags:
                self._on_bad_flags(flags, job_command)
            raise
        if self.takes_command:
            args.command = job_command
        return args

    def execute(self, args: argparse.Namespace) -> int:
        """Run the command, and return its exit status."""
        try:
            status = self._execute(args)
        except (Error, OSError):
            raise
        except Exception as error:
            if not self.is_third_party:
                raise
            raise self._broken(error) from error
        if not isinstance(status, int | None):
            raise self._broken(TypeError(f"execute() returned {status!r:.80} and not an exit status"))
        return status or 0

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Turn whatever the module raises, even `SystemExit`, into an error that names the command."""
        try:
            with to_stderr():
                yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self._broken(error) from error

    def _broken(self, error: BaseException) -> Error:
        debug_traceback(error)
        name, _, distribution = self._entry_point
        return Error(
            f"the command {name} is broken: {type(error).__name__}: {error!s:.500}; "
            f"upgrade or uninstall {distribution}, or set HWLEASE_DEBUG=1 to see the traceback"
        )


def command_names() -> list[str]:
    """Return the name of every command, with hwlease's own first. No command is imported."""
    others = sorted(_installed(), key=lambda each: each.distribution != _OWN_DISTRIBUTION)
    return list(dict.fromkeys([*_BUILT_IN, *(each.name for each in others)]))


def load_command(name: str) -> Command:
    """Import a command.

    Raises:
        UsageError: There is no such command.
        Error: The command is broken, or two other distributions both provide it.
    """
    if name in _BUILT_IN:
        return Command(_BUILT_IN[name])
    named = [each for each in _installed() if each.name == name]
    # A third party cannot replace one of hwlease's own commands.
    found = [each for each in named if each.distribution == _OWN_DISTRIBUTION] or named
    if not found and name.startswith("--local_rank="):
        raise UsageError(f"DeepSpeed has put {name} before the command; start deepspeed with --no_local_rank")
    if not found:
        raise UsageError(f"there is no command {name!r}; the commands are {', '.join(command_names())}")
    if len(found) > 1:
        providers = " and ".join(each.distribution for each in found)
        raise Error(f"the command {name} is provided by {providers}; uninstall all but one of them")
    debug(__name__, f"command {name} is {found[0].target}, from {found[0].distribution}")
    return Command(found[0])


def _with_home_folder(word: str) -> str:
    """Expand the ~ in `--logs=~/sweep`. A shell does so only in `--logs ~/sweep`."""
    flag, _, value = word.partition("=")
    return f"{flag}={os.path.expanduser(value)}" if flag.startswith("--") and value.startswith("~") else word


def _installed() -> list[EntryPoint]:
    return installed("hwlease.commands", os.environ)


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Formats help for 80 columns. Asking for the terminal's width would import shutil at every launch."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=79, max_help_position=26)


class _Parser(argparse.ArgumentParser):
    """A parser that raises `UsageError` for a bad flag, where argparse would print its usage and exit."""

    lacks_plugin_flags = False
    """Whether the plugins' flags have yet to be added.

    Adding them would slow every launch, so they are added only for the help or after an unknown flag.
    """

    def add_plugin_flags(self) -> list[str]:
        """Add the plugins' flags if they are still missing, and return the names of those that were added."""
        if not self.lacks_plugin_flags:
            return []
        from hwlease.framework.manager import Plugins
        from hwlease.framework.plugin_flags import add_flags

        self.lacks_plugin_flags, plugins = False, Plugins(dict(os.environ))
        return add_flags(self, plugins.implementing("add_options"), plugins.environ)

    def format_help(self) -> str:
        with suppress(UsageError):  # Help must still be shown if an HWLEASE_ variable has a bad value.
            self.add_plugin_flags()
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")
