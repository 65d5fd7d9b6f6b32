"""Hooks that run around `os.fork()`. Unlike those of `os.register_at_fork`, they can be removed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable

from hwlease._base.messages import say

Hook = Callable[[], object]


class ForkHooks:
    """The hooks of one `register_fork_hooks` call. As a context manager, it removes them on exit."""

    def __init__(self, before: Hook | None, parent: Hook | None, child: Hook | None) -> None:
        self._before, self._parent, self._child = before, parent, child

    def remove(self) -> None:
        """Stop running these hooks at later forks. Calling this again does nothing."""
        _registered.pop(self, None)

    def __enter__(self) -> ForkHooks:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


_own: list[ForkHooks] = []
_registered: dict[ForkHooks, None] = {}
# This holds the hooks of the fork that the current thread is making. If a `before` hook has run, its `parent`
# and `child` hooks must run too, even if another thread removes them during the fork.
_this_fork = threading.local()


def register_fork_hooks(
    *, before: Hook | None = None, parent: Hook | None = None, child: Hook | None = None
) -> ForkHooks:
    """Register functions, which take no arguments, to run around every `os.fork()` of this process.

    If a hook raises an exception, that is reported on stderr and the other hooks still run. No hooks run when
    C code calls `fork()` directly.

    Args:
        before: Runs before the fork. These hooks run in reverse order of registration.
        parent: Runs in the parent after the fork, in order of registration.
        child: Runs in the child after the fork, in order of registration.

    Returns:
        A `ForkHooks`. Call its `remove()`, or use it in a `with` statement, to remove the hooks.

    Raises:
        TypeError: A hook is not callable.
    """
    for name, hook in (("before", before), ("parent", parent), ("child", child)):
        if hook is not None and not callable(hook):
            raise TypeError(f"{name}= takes a function of no arguments, not {hook!r}")
    hooks = ForkHooks(before, parent, child)
    _registered[hooks] = None
    return hooks


def register_own_fork_hooks(*, before: Hook | None = None, parent: Hook | None = None, child: Hook) -> None:
    """Register permanent hooks for hwlease's own state.

    After a fork they run before the hooks of `register_fork_hooks`. So hwlease's state has been reset by the
    time a user's `child` hook runs, and that hook can safely take a lease.
    """
    _own.append(ForkHooks(before, parent, child))


def _run(hooks: Iterable[Hook | None]) -> None:
    for hook in filter(None, hooks):
        try:
            hook()
        except BaseException as error:
            say(f"fork hook {hook!r} failed: {error!r}")


def _before() -> None:
    _this_fork.hooks = [*_own, *_registered]
    _run(hooks._before for hooks in reversed(_this_fork.hooks))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _run(hooks._parent for hooks in getattr(_this_fork, "hooks", ())),
        after_in_child=lambda: _run(hooks._child for hooks in getattr(_this_fork, "hooks", ())),
    )
