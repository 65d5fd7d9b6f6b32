"""A worker's `__main__`, which holds copies of what a task uses from the program's script or notebook.

The script itself is never run again. But `pickle` finds classes and functions by name, as when a task calls
`torch.save(model)` or hands a function to a `multiprocessing.Pool`.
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
    # Under `spawn` and `forkserver`, a child unpickles its parent's `_config` just before its own target.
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
            # The task has put something like a lock into a global. The child may not need the definitions.
            return dict, ()


def _define_pickled(data: bytes) -> _Definitions:
    define(definitions := pickle.loads(data))
    return _Definitions(definitions)
