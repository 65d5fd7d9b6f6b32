"""Asking a process's OpenMP runtimes where they put threads, and which CPUs the process had before.

With a variable such as OMP_PROC_BIND set, GNU OpenMP binds the main thread to one CPU as soon as it is
loaded, for example by `import torch`. LLVM's and Intel's runtimes do so when they are first used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_RUNTIME_PATH = re.compile(rb" (/.*/lib(?:gomp|iomp5|omp)[-.][^/\n]*)$", re.MULTILINE)
"""A runtime's line in /proc/PID/maps. Wheels rename their copies, as in libgomp-a34b3233.so.1."""


def loaded_runtimes(pid: int | str = "self") -> set[str]:
    """Return the paths of the OpenMP runtimes that a process has loaded."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            return set(map(os.fsdecode, _RUNTIME_PATH.findall(maps.read())))
    except OSError:
        return set()


def mask_before_binding(mask: set[int], environ: Mapping[str, str]) -> set[int]:
    """Return the CPUs that this process is known to have had before OpenMP gave its main thread `mask`."""
    if ignores_mask(environ) or not loaded_runtimes():
        return mask
    if places := gnu_places(environ):
        # If the main thread is no longer on the first place, the program has chosen its mask.
        return set().union(*places) if mask == places[0] else mask
    # Asking LLVM's or Intel's runtime for its places would make it bind the calling thread. Once it has bound
    # the main thread, its other threads are on the other places.
    cpus = set(mask)
    for thread in os.listdir("/proc/self/task") if os.readlink("/proc/self") == str(os.getpid()) else ():
        with suppress(ProcessLookupError):
            cpus |= os.sched_getaffinity(int(thread))
    return cpus


def ignores_mask(environ: Mapping[str, str]) -> bool:
    """Return whether OpenMP is told to bind threads even to CPUs outside the process's mask."""
    return bool(environ.get("GOMP_CPU_AFFINITY")) or "norespect" in environ.get("KMP_AFFINITY", "")


def gnu_places(environ: Mapping[str, str]) -> list[set[int]]:
    """Return the sets of CPUs that GNU OpenMP binds threads to, if together they are the mask that it found.

    The list is empty otherwise, as with OMP_PLACES="cores(1)", or if that runtime is not loaded.
    """
    if ignores_mask(environ):
        return []
    runtimes = [Runtime(path) for path in loaded_runtimes() if _is_gnu(path)]
    # A second copy of the runtime has found the mask that the first one left, and so has fewer places.
    return max((each.places for each in runtimes if len(each.cpus) == each.cpus_found), key=len, default=[])


def _is_gnu(path: str) -> bool:
    return os.path.basename(path).startswith("libgomp")


class Runtime:
    """A loaded OpenMP runtime. Making this record starts LLVM's or Intel's, which may bind the caller.

    Attributes:
        places: The sets of CPUs that it puts threads on. No runtime can be given others once it has started.
        cpus: The CPUs of all the places.
        cpus_found: How many CPUs the process had when the runtime started.
    """

    def __init__(self, path: str) -> None:
        import ctypes

        self._path, self.cpus_found = path, 0
        self.places: list[set[int]] = []
        # The file may have been deleted, and runtimes older than GCC 6 lack these functions.
        with suppress(OSError, AttributeError):
            self._library: Any = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
            for place in range(self._library.omp_get_num_places()):
                ids = (ctypes.c_int * self._library.omp_get_place_num_procs(place))()
                self._library.omp_get_place_proc_ids(place, ids)
                self.places.append(set(ids))
            self.cpus_found = self._library.omp_get_num_procs()
        self.cpus = set[int]().union(*self.places)

    @property
    def binds_workers_once(self) -> bool:
        """Whether a worker keeps a mask that it is given after its start.

        Even with no variable set, LLVM's and Intel's runtimes start each worker on their one place, which is
        the mask that they first found. They then keep their workers for good, whereas GNU's replaces them.
        """
        return len(self.places) == 1 and not _is_gnu(self._path)

    def start_workers(self, threads: int) -> None:
        """Run a parallel region that does nothing. All three runtimes export GNU's function for that."""
        with suppress(AttributeError):
            self._library.GOMP_parallel(self._library.omp_get_thread_num, None, threads, 0)
