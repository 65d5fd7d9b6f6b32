"""Calling site hooks. A hook that fails or hangs causes a warning, and hwlease goes on without its answer.

Each call runs in a thread, which is abandoned if the hook hangs. A process for each call would be too slow,
since a waiter calls some hooks at every attempt.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from hwlease._base.entry_points import EntryPoint
from hwlease._base.messages import say
from hwlease._base.signals import unblock_in_this_thread
from hwlease.errors import Shortage, Unsatisfiable
from hwlease.framework.plugin import Plugin, PluginFailure, load_once
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host, probe_timeout

T = TypeVar("T")

_LONGEST_CALL_S = 5.0

_hung: dict[tuple[str, str], threading.Thread] = {}
"""The calls that were abandoned, by plugin and hook."""
_warned: set[str] = set()


def longest_call_s(environ: Mapping[str, str]) -> float:
    return min(_LONGEST_CALL_S, probe_timeout(environ))


def ask(
    plugin: Plugin, hook: str, validate: Callable[[Any], T], environ: Mapping[str, str], **arguments: Any
) -> T | None:
    """Return what `validate` makes of a hook's answer, or None if the hook fails.

    A hook that has hung is not called again until that call has returned.

    Raises:
        Unsatisfiable: The hook is `adjust_request`, and has refused the request.
    """
    if (earlier := _hung.get((plugin.name, hook))) and earlier.is_alive():
        return None
    host = Host(environ)
    try:
        call = partial(plugin.call, hook, validate, host=host, **arguments)
        return _call_in_time(plugin.name, hook, call, longest_call_s(environ))
    except (PluginFailure, Shortage) as failure:
        if hook == "adjust_request" and isinstance(refusal := failure.__cause__, Unsatisfiable):
            raise Unsatisfiable(f"the {plugin.name} plugin refuses the request: {refusal}") from None
        warn(describe_failure(plugin.name, failure))
        return None
    finally:
        for text in host._warnings:
            warn(f"{plugin.name}: {text}")


def tell(entry_points: Iterable[EntryPoint], hook: str, environ: Mapping[str, str], **arguments: Any) -> None:
    """Call a hook that has no answer on each of these plugins, which this process may not have loaded yet."""

    def call(entry_point: EntryPoint) -> None:
        load_once(entry_point).call(hook, lambda _: None, **arguments)

    for each in entry_points:
        try:
            _call_in_time(each.name, hook, partial(call, each), longest_call_s(environ))
        except (PluginFailure, Shortage) as failure:
            warn(describe_failure(each.name, failure))


def describe_failure(name: str, failure: Exception) -> str:
    fix = getattr(failure, "fix", None)
    return f"going on without the {name} plugin, which failed: {failure}" + (f". Fix: {fix}" if fix else "")


def warn(text: str) -> None:
    """Print a warning once in this process. Otherwise a batch would repeat it for every job."""
    if text not in _warned:
        _warned.add(text)
        say(text)


def _call_in_time(name: str, hook: str, call: Callable[[], T], limit_s: float) -> T:
    answers: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        unblock_in_this_thread()
        try:
            answers.append(call())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name=f"hwlease_{hook}", daemon=True)
    with to_stderr():
        try:
            thread.start()
        except RuntimeError:  # No thread can be started, because Python is exiting or a limit is reached.
            return call()
        thread.join(limit_s)
    if errors:
        raise errors[0]
    if not answers:
        _hung[name, hook] = thread
        fix = f"HWLEASE_PLUGINS=-{name} switches this plugin off"
        raise PluginFailure(f"hwlease_{hook} did not return in {limit_s:g} s", fix, "timeout")
    return answers[0]
