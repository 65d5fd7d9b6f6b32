"""Resizing Numba's thread pool after Numba has been imported, without starting the pool.

`numba.set_num_threads` starts the pool, and that fixes multiprocessing's start method (see `_launch_threads`
in numba/np/ufunc/parallel.py, Numba 0.68). Under GNU OpenMP, a child that is forked afterwards also dies at
its first parallel kernel. So we remember the size, and set it when Numba starts the pool itself.
"""

from __future__ import annotations

from typing import Any

import numba
from numba.np.ufunc import parallel

_pending_size: int | None = None
"""The size to set when the pool starts. It is None until the first `resize()`."""


def resize(threads: int) -> int:
    """Set the number of threads, up to the maximum that Numba fixed at import. Return the earlier number."""
    global _pending_size
    most: int = numba.config.NUMBA_NUM_THREADS
    if _started() or not _can_resize_on_start():
        earlier: int = numba.get_num_threads()
        numba.set_num_threads(min(threads, most))
        return earlier
    if _pending_size is None:
        _resize_on_start()
    earlier, _pending_size = _pending_size or most, min(threads, most)
    return earlier


def _started() -> bool:
    try:
        numba.threading_layer()
    except ValueError:
        return False
    return True


def _can_resize_on_start() -> bool:
    """Return whether Numba still has the private function that we wrap. It has no public hook for this."""
    return hasattr(parallel, "_load_threading_functions")


def _resize_on_start() -> None:
    load = parallel._load_threading_functions

    def load_and_resize(*arguments: Any) -> None:
        load(*arguments)
        parallel._set_num_threads(_pending_size)

    parallel._load_threading_functions = load_and_resize
