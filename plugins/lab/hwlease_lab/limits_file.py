"""Reading `limits.toml`. A setting with a mistake is ignored with a warning, and the others still apply."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import time
from functools import lru_cache
from typing import Any

from hwlease import toolkit
from hwlease_lab.trust import Ignored, read_trusted

TEMPLATE = """\
# The limits of this machine. Remove the # before a setting to use it. A change applies to new requests.

# default_time_limit = "12h"  # For a request that gives no time limit.
# max_time_limit = "3d"
# max_devices = 4             # For one request.

# A user's own settings replace those above, and "none" lifts one. A uid may stand for the name.
# [users.ada]
# max_devices = 8
# max_time_limit = "none"
"""

Settings = dict[str, float | None]
"""Seconds or counts, by the name of their setting. None means that there is no limit."""
Tables = dict[str | None, Settings]
"""The settings by a user's name or uid. The settings for everyone have the key None."""

_NO_LIMIT = ("none", "unlimited", "inf", "infinite", "infinity")
_SHORTEST_BARE_NUMBER_S = 600
"""A time limit without a unit is read as seconds, but a smaller number than this is refused.

A user who writes 12 is far more likely to mean hours or minutes than seconds.
"""
_MOST_WARNINGS = 10
_PASTED = str.maketrans("\xa0\u201c\u201d\u2018\u2019", " \"\"''")
"""Turns the no-break spaces and curly quotes of text pasted from a web page or a chat into plain ones."""


def read_limits(folder: str, warn: Callable[[str], None]) -> Tables:
    """Return the valid settings, and call `warn` for each mistake."""
    path = f"{folder}/limits.toml"
    try:
        tables, problems = _parse(read_trusted(folder, path) or "")
    except Ignored as problem:
        warn(str(problem))
        return {}
    for each in problems[:_MOST_WARNINGS]:
        warn(f"{path}: {each}")
    if len(problems) > _MOST_WARNINGS:
        warn(f"{path} has {len(problems) - _MOST_WARNINGS} more mistakes")
    return tables


@lru_cache(maxsize=1)  # A batch reads the file for each of its jobs.
def _parse(text: str) -> tuple[Tables, list[str]]:
    if "\0" in text:
        return {}, ["it is ignored, because it is not UTF-8 text; save it as UTF-8"]
    tables: Tables = {}
    problems: list[str] = []
    for keys, value in _assignments(text.translate(_PASTED), problems):
        try:
            user, name = _locate(keys)
            setting = _READERS[name](value)
        except ValueError as problem:
            problems.append(f"{'.'.join(keys):.80} is ignored: {problem}")
            continue
        if name in tables.setdefault(user, {}):
            problems.append(f"{'.'.join(keys)} is set twice, and the last one counts; delete the other")
        tables[user][name] = setting
    for user, own in tables.items():
        longest_s = (tables.get(None, {}) | own).get("max_time_limit") or math.inf
        if (own.get("default_time_limit") or 0) > longest_s:
            whose = f" of {user}" if user else ""
            problems.append(f"default_time_limit{whose} is cut to max_time_limit; lower it, or raise that")
    return tables, problems


def _assignments(text: str, problems: list[str]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value with its keys, such as `("users", "ada", "max_devices")`.

    If the file is not valid TOML, each line is read on its own, under the heading of its table.
    """
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    if not (lines := [(number, line) for number, line in lines if line and not line.startswith("#")]):
        return
    if (document := _load(text)) is not None:
        yield from _flattened(document)
        return
    heading: str | None = ""
    for number, line in lines:
        # After a broken heading, `heading` is None and the settings up to the next heading are skipped. They
        # would otherwise be applied to the previous user, or to everyone.
        if line.startswith("[") or (line.endswith("]") and "=" not in line):
            if (heading := line if _load(line) is not None else None) is None:
                where = f"line {number} ({line!r:.80}) and its settings"
                problems.append(f'{where} are ignored: write [users.NAME], or [users."NAME"]')
        elif heading is not None and (document := _load(f"{heading}\n{line}")) is not None:
            yield from _flattened(document)
        elif heading is not None:
            fix = 'write a setting as in max_time_limit = "2d" or max_devices = 4, and a comment after #'
            problems.append(f"line {number} ({line!r:.80}) is ignored: {fix}")


def _load(text: str) -> dict[str, Any] | None:
    # The import is delayed so that a launch does not pay for it while limits.toml has only comments.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with suppress(ValueError, RecursionError):
        return tomllib.loads(text)
    return None


def _flattened(table: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*keys, key))
        else:
            yield (*keys, key), value


def _locate(keys: tuple[str, ...]) -> tuple[str | None, str]:
    """Return the user and the setting that the keys stand for, or raise `ValueError` with the fix."""
    table, name = keys[:-1], keys[-1].lower().replace("-", "_")
    if table[:1] not in ((), ("users",)) or len(table) == 1:
        raise ValueError(
            "put settings at the top of the file for everyone, or under [users.NAME] for one user"
        )
    if name not in _READERS:
        from difflib import get_close_matches

        near = get_close_matches(name, _READERS, n=1)
        raise ValueError(f"did you mean {near[0]}?" if near else f"the settings are {', '.join(_READERS)}")
    # TOML splits a name such as ada.lovelace at its dot.
    return ".".join(table[1:]) if table else None, name


def _read_time_limit(value: object) -> float | None:
    # Without quotes, TOML reads 12:00:00 as a time of day.
    if not isinstance(value, str | int | float | time) or isinstance(value, bool):
        raise ValueError('write a duration in quotes, as in "12h" or "2d"')
    if (text := str(value).strip()).lower() in _NO_LIMIT:
        return None
    if not (seconds := toolkit.parse_duration(text)):
        raise ValueError('a time limit must be above 0; write "none" for no limit')
    if seconds < _SHORTEST_BARE_NUMBER_S and text.replace(".", "").isdecimal():
        raise ValueError(f'{text} has no unit; write "{text}h", "{text}m" or "{text}s"')
    return seconds


def _read_count(value: object) -> int | None:
    if (text := str(value).strip().removesuffix(".0")).lower() in _NO_LIMIT:
        return None
    if not text.isdecimal() or len(text) > 9:
        raise ValueError(
            f'{value!r:.80} is not a number of devices; write a whole number such as 4, or "none"'
        )
    return int(text)


_READERS: dict[str, Callable[[object], float | None]] = {
    "default_time_limit": _read_time_limit,
    "max_time_limit": _read_time_limit,
    "max_devices": _read_count,
}
