"""Making the command line start and exit quickly.

Every job pays for the launch of `hwlease run`, which is mostly imports. Each measure below saves over 1%:

- `main` postpones garbage collection and skips the interpreter's teardown, through the functions below.
- `run` starts the drivers before it imports the rest of hwlease, through `start_reading_devices`.
- Entry points are cached (`_base/entry_points.py`), so importlib_metadata is seldom imported.
- pluggy is shown only the marked functions of a module (`_MarkedFunctions` in `framework/plugin.py`).
- Packages export their names lazily (`_base/lazy.py`), and `logging` is imported only if it is used.
- Internal records are named tuples, since attrs classes take much longer to create. The public records
  share their `__eq__`, `__hash__` and `__repr__` for the same reason.
- Most modules that define those named tuples do without `from __future__ import annotations`, since
  `NamedTuple` compiles each annotation that is a string.
- `_base/channel.py` imports the C modules `_pickle` and `_socket` without their Python wrappers.

`make bench ONLY=instructions` measures a launch, and `tests/launch_modules.txt` lists what it may import.
"""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from hwlease.engine.pool import Hardware, Request

_ALLOCATIONS_PER_COLLECTION = 100_000


def postpone_garbage_collection() -> None:
    """Raise the collector's threshold above what a launch allocates. Imports leave little garbage to find."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def start_reading_devices(request: Request, timeout_s: float | None) -> Hardware:
    """Start the probes that a request needs, so that drivers work while the caller goes on importing."""
    from hwlease.engine.pool import Hardware

    hardware = Hardware(single_threaded=True, keep_probes=True)
    hardware.start_reading(request, timeout_s)
    return hardware


def exit_without_teardown(status: int) -> NoReturn:
    """Exit at once. No `atexit` handler runs, and no file other than stdout and stderr is flushed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
