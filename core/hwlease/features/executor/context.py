"""The state of the program that a task's worker copies, as it was when the task was submitted."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from hwlease._base.environ import original_environ, update_environ
from hwlease.errors import UsageError

_START_VARIABLES = ("PYTHONPATH", "PYTHONSAFEPATH")


class Context(NamedTuple):
    """The program's working folder, module path, arguments and environment."""

    folder: str
    path: list[str]
    argv: list[str]
    environ: dict[str, str]

    def start_environ(self) -> dict[str, str]:
        """Return the environment for starting a worker, so that it has the program's `sys.path`."""
        return {**self.environ, "PYTHONPATH": os.pathsep.join(self.path), "PYTHONSAFEPATH": "1"}

    def adopt(self) -> None:
        """In a worker, set `sys.path` and `sys.argv`, and undo the changes that `start_environ` made."""
        sys.path[:], sys.argv[:] = self.path, self.argv
        update_environ({name: self.environ.get(name) for name in _START_VARIABLES})


_latest: tuple[object, Context] | None = None


def current_context() -> Context:
    """Return this process's context. Tasks share one object while it is unchanged. Raises `UsageError`."""
    global _latest
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise UsageError("the working folder has been deleted; change to another with os.chdir") from None
    # Compare the undecoded bytes in `os.environ._data`. Decoding every variable would take longer than the
    # rest of `submit`.
    state = folder, list(sys.path), list(sys.argv), dict(getattr(os.environ, "_data", os.environ))
    if (latest := _latest) is None or latest[0] != state:
        # Python ignores entries that are not text, such as a `Path` that somebody has appended.
        path = [entry for entry in sys.path if isinstance(entry, str)]
        latest = _latest = state, Context(folder, path, list(sys.argv), original_environ())
    return latest[1]
