"""Debug messages, which go through `logging`.

Importing `logging` would slow every launch. So messages are dropped unless `HWLEASE_DEBUG` is set or the
program has imported `logging` itself. Without that import, the program can have no log handler anyway.
"""

from __future__ import annotations

import os
import sys
from functools import cache

from hwlease._base.messages import printable


def is_debugging() -> bool:
    """Return whether the user has set `HWLEASE_DEBUG`."""
    return os.environ.get("HWLEASE_DEBUG", "") not in ("", "0")


def debug_traceback(error: BaseException) -> None:
    """Print an error's traceback if the user has set `HWLEASE_DEBUG`."""
    if is_debugging():
        sys.excepthook(type(error), error, error.__traceback__)


def is_logged(module: str) -> bool:
    """Return whether a module's debug messages are logged. Check this before building a costly message."""
    if is_debugging():
        _log_to_stderr()
    elif "logging" not in sys.modules:
        return False
    import logging

    return logging.getLogger(module).isEnabledFor(logging.DEBUG)


def debug(module: str, message: str) -> None:
    """Log a debug message. `module` is the caller's `__name__`, which names the logger."""
    if is_logged(module):
        import logging

        logging.getLogger(module).debug(printable(message), stacklevel=2)


@cache
def _log_to_stderr() -> None:
    import logging

    logger = logging.getLogger("hwlease")
    logger.setLevel(logging.DEBUG)
    # If the program already has a handler, adding another would show each message twice.
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
