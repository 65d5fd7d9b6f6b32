"""Asking a process's OpenMP runtimes where they put threads, and which CPUs the process had before.

A *place* is OpenMP's word for a set of CPUs that a thread can be bound to. With a variable such as
OMP_PROC_BIND set, GNU OpenMP binds the main thread to the first place as soon as the runtime is loaded, for
example by `import torch`. LLVM's and Intel's runtimes do so when they are first used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hwlease._base.procfs import own_pid

_RUNTIME_PATH = re.compile(rb" (/.*/lib(?:gomp|iomp5|omp)[-.][^/\n]*)$", re.MULTILINE)
"""A runtime's line in /proc/PID/maps. Wheels rename their copies, as in libgomp-a34b3233.so.1."""


def loaded_runtimes(pid: int | str = "self") -> set[str]:
    """Return the paths of the OpenMP runtimes that a process has loaded."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            return set(map(os.fsdecode, _RUNTIME_PATH.findall(maps.read())))
    except OSError:
        return set()


def cpus_before_binding(affinity: set[int], environ: Mapping[str, str]) -> set[int]:
    """Return the CPUs that this process is known to have had before OpenMP bound its main thread."""
    if ignores_affinity(environ) or not loaded_runtimes():
        return affinity
    if places := gnu_places(environ):
        # GNU OpenMP binds the main thread to the first place. If the thread has other CPUs, the program has
        # chosen them on purpose, so keep them.
        return set().union(*places) if affinity == places[0] else affinity
    # Asking LLVM's or Intel's runtime for its places would make it bind the calling thread. Those runtimes
    # spread the process's threads over the places, so combine the CPUs of all threads instead.
    cpus = set(affinity)
    for thread in os.listdir("/proc/self/task") if own_pid() == os.getpid() else ():
        with suppress(ProcessLookupError):
            cpus |= os.sched_getaffinity(int(thread))
    return cpus


def ignores_affinity(environ: Mapping[str, str]) -> bool:
    """Return whether OpenMP is told to bind threads even to CPUs outside the process's affinity."""
    return bool(environ.get("GOMP_CPU_AFFINITY")) or "norespect" in environ.get("KMP_AFFINITY", "")


def gnu_places(environ: Mapping[str, str]) -> list[set[int]]:
    """Return GNU OpenMP's places, if together they cover all the CPUs that it found at its start.

    Return an empty list if they cover fewer, as with OMP_PLACES="cores(1)", or if GNU OpenMP is not loaded.
    """
    if ignores_affinity(environ):
        return []
    runtimes = [Runtime(path) for path in loaded_runtimes() if _is_gnu(path)]
    # Several wheels may each load a copy of the runtime. The first copy binds the main thread, so later
    # copies find fewer CPUs. The copy with the most places therefore saw the original CPUs.
    return max((each.places for each in runtimes if len(each.cpus) == each.cpus_found), key=len, default=[])


def _is_gnu(path: str) -> bool:
    return os.path.basename(path).startswith("libgomp")


class Runtime:
    """A loaded OpenMP runtime.

    Creating this object initializes LLVM's or Intel's runtime, which may then bind the calling thread.

    Attributes:
        places: The sets of CPUs that the runtime binds threads to. They are fixed once it has started.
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
        """Whether the runtime binds each worker thread only once, so that an affinity set afterwards lasts.

        Even with no variable set, LLVM's and Intel's runtimes bind each new worker to their single place,
        which is the process's affinity when the runtime started. They keep their workers until the process
        ends, whereas GNU's runtime replaces its workers.
        """
        return len(self.places) == 1 and not _is_gnu(self._path)

    def start_workers(self, threads: int) -> None:
        """Make the runtime create its worker threads, by running a parallel region that does nothing.

        LLVM's and Intel's runtimes export GNU's `GOMP_parallel` too.
        """
        with suppress(AttributeError):
            self._library.GOMP_parallel(self._library.omp_get_thread_num, None, threads, 0)
