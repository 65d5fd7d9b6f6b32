"""Hooks that run around `os.fork()`, and can be removed again."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable

from hwlease._base.messages import say

Hook = Callable[[], object]


class ForkHooks:
    """A registration. `remove()`, or leaving it as a context manager, ends it."""

    def __init__(self, before: Hook | None, parent: Hook | None, child: Hook | None) -> None:
        self._before, self._parent, self._child = before, parent, child

    def remove(self) -> None:
        _registered.pop(self, None)

    def __enter__(self) -> ForkHooks:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


_own: list[ForkHooks] = []
_registered: dict[ForkHooks, None] = {}
# Whatever ran before a fork also runs after it, even if another thread removes it meanwhile.
_this_fork = threading.local()


def register_fork_hooks(
    *, before: Hook | None = None, parent: Hook | None = None, child: Hook | None = None
) -> ForkHooks:
    """Run `before` ahead of each fork, in reverse order of registration, and the others after it, in order.

    A hook that raises is reported on stderr and does not stop the rest. Forks made from C run no hooks.
    """
    for name, hook in (("before", before), ("parent", parent), ("child", child)):
        if hook is not None and not callable(hook):
            raise TypeError(f"{name}= takes a function of no arguments, not {hook!r}")
    hooks = ForkHooks(before, parent, child)
    _registered[hooks] = None
    return hooks


def register_own_fork_hooks(*, before: Hook | None = None, parent: Hook | None = None, child: Hook) -> None:
    """For hwlease's state, which is put right before any hook of the user's can take a lease."""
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
