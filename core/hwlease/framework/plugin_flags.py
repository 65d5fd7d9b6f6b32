"""The flags that plugins add to `run` and `batch` through `hwlease_add_options`."""

from __future__ import annotations

import _pickle as pickle
import argparse
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

from hwlease._base.entry_points import EntryPoint
from hwlease.errors import UsageError
from hwlease.framework import site_hooks
from hwlease.framework.plugin import Plugin, PluginFailure, load_once


class _PluginParser(argparse.ArgumentParser):
    """Collects one plugin's flags, so that a hook that fails halfway adds no flag to the command."""

    def __init__(self, prog: str) -> None:
        # With a width given, argparse need not import shutil to ask for the terminal's width.
        super().__init__(prog, add_help=False, formatter_class=partial(argparse.HelpFormatter, width=79))

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_flags(
    parser: argparse.ArgumentParser, plugins: Iterable[Plugin], environ: Mapping[str, str]
) -> list[str]:
    """Add the plugins' flags to a command's parser, and return the names under which it stores them."""
    names = []
    for plugin in plugins:
        own = _PluginParser(parser.prog)
        check = partial(_checked_flags, own, parser)
        if site_hooks.ask(plugin, "add_options", check, environ, parser=own):
            # These two calls do what `parents=` does. argparse takes `parents=` only for a new parser.
            parser._add_container_actions(own)
            parser.set_defaults(**own._defaults)
            names += [*(action.dest for action in own._actions), *own._defaults]
    return names


def _checked_flags(own: _PluginParser, parser: argparse.ArgumentParser, _: object) -> bool:
    """Raise an error unless a plugin's flags are optional and clash with none of the command's."""
    for action in own._actions:
        if not action.option_strings or action.required:
            raise ValueError(f"{action.dest} is required, but a job that a program spawns has no flags")
    taken = {"command", *_names(parser)}
    for word in (*_names(own), *own._defaults):
        if word in taken:
            raise ValueError(f"`{parser.prog}` has {word} already; choose another name")
    own.format_help()  # A stray % in a flag's help would otherwise break the command's whole help.
    return True


def _names(parser: argparse.ArgumentParser) -> list[str]:
    return [word for action in parser._actions for word in (*action.option_strings, action.dest)]


def pack_values(args: argparse.Namespace, names: Iterable[str]) -> bytes:
    """Pickle the values of the plugins' flags.

    The supervisors can then pass them on to watchers without importing the plugins that define their types.
    """
    values = {name: getattr(args, name) for name in names if hasattr(args, name)}
    try:
        return pickle.dumps(values)
    except Exception as error:
        raise UsageError(
            f"a plugin's flag has a value that cannot be sent to its watcher ({error}); "
            "its `type=` must return plain data"
        ) from None


def values_for_watchers(entry_points: Iterable[EntryPoint], packed: bytes) -> argparse.Namespace:
    """Return the `options` of `hwlease_watch_job`: what the user gave, and the other flags' defaults."""
    given = pickle.loads(packed) if packed else {}
    return argparse.Namespace(**_all_defaults(tuple(entry_points)) | given)


@cache  # One watcher's process serves many jobs of a batch, and would spend half its time on parsers.
def _all_defaults(entry_points: tuple[EntryPoint, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for entry_point in entry_points:
        # If one plugin's `hwlease_add_options` fails, the other plugins' watchers must still start.
        with suppress(PluginFailure):
            parser, plugin = _PluginParser("hwlease"), load_once(entry_point)
            values |= plugin.call("add_options", partial(_defaults, parser), parser=parser)
    return values


def _defaults(parser: _PluginParser, _: object) -> dict[str, Any]:
    return vars(parser.parse_args([]))
