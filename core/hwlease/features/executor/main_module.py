"""A worker's `__main__`, which holds copies of what a task uses from the program's script or notebook.

A worker never runs the program's script. But `pickle` looks classes and functions up by name in `__main__`,
as when a task calls `torch.save(model)` or passes a function to a `multiprocessing.Pool`. So the worker puts
the copies into its own `__main__`.
"""

from __future__ import annotations

import pickle
import sys
from types import ModuleType
from typing import Any

from hwlease.features.executor.pickling import Pickler


def clear() -> None:
    """Replace the module that started this worker with an empty one."""
    sys.modules["__main__"] = ModuleType("__main__")


def define(definitions: dict[str, object]) -> None:
    """Put classes and functions into `__main__`, here and in the processes that multiprocessing starts."""
    if not definitions:
        return
    import multiprocessing

    vars(sys.modules["__main__"]).update(definitions)
    # With the start methods `spawn` and `forkserver`, a child unpickles its parent's `_config` just before
    # its target function. So an entry in `_config` can fill the child's `__main__` in time.
    config = getattr(multiprocessing.current_process(), "_config", {})
    config["hwlease_main"] = _Definitions(definitions)


class _Definitions:
    """Calls `define` in the process that unpickles it."""

    def __init__(self, definitions: dict[str, object]) -> None:
        self._definitions = definitions

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _define_pickled, (b"".join(Pickler().pieces_of(self._definitions)),)
        except Exception:
            # The definitions can no longer be pickled, for example because the task has put a lock into a
            # global that they use. Start the child without them, since it may not need them.
            return dict, ()


def _define_pickled(data: bytes) -> _Definitions:
    define(definitions := pickle.loads(data))
    return _Definitions(definitions)
