"""Setting the CPU mask of a whole process, where Linux only sets a thread's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from hwlease._base.units import format_cpu_list
from hwlease.errors import Error, UsageError

_MOST_PASSES = 200


def pin_process(cpus: Iterable[int]) -> None:
    """Pin every thread. If the kernel will not grant all of `cpus`, raise with the masks as they were."""
    wanted = set(cpus)
    _pin_this_thread(wanted)
    for _ in range(_MOST_PASSES):
        moved, vanished = _pin_threads(wanted)
        if not moved and not vanished:
            return
    # Threads that come and go without pause spoil every pass, but by now they are born pinned.
    if moved:
        raise Error(
            f"threads keep leaving CPUs {format_cpu_list(wanted)}: something else in this process pins them; "
            "switch off the thread binding of its libraries"
        )


def thread_masks() -> dict[int, set[int]]:
    masks = {}
    for thread in _threads():
        with suppress(ProcessLookupError):
            masks[thread] = os.sched_getaffinity(thread)
    return masks


def _pin_this_thread(wanted: set[int]) -> None:
    earlier = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, wanted)
    except OSError as error:
        raise UsageError(
            f"cannot pin to CPUs {format_cpu_list(wanted)} ({error.strerror}); "
            f"this process runs on {format_cpu_list(earlier)}"
        ) from None
    # The kernel silently drops the CPUs that are offline or outside the cpuset.
    if refused := wanted - os.sched_getaffinity(0):
        os.sched_setaffinity(0, earlier)
        raise UsageError(
            f"cannot pin to CPUs {format_cpu_list(refused)}: they are offline or outside this process's "
            f"cpuset; it runs on {format_cpu_list(earlier)}"
        )


def _pin_threads(wanted: set[int]) -> tuple[bool, bool]:
    """One pass. A thread that had to be moved, or that ended unseen, may have started an unpinned one."""
    moved = vanished = False
    for thread in _threads():
        try:
            if os.sched_getaffinity(thread) != wanted:
                os.sched_setaffinity(thread, wanted)
                moved = True
        except ProcessLookupError:
            vanished = True
        except OSError as error:
            if not _belongs_to_kernel(thread):
                raise Error(f"cannot pin thread {thread} of this process: {error.strerror}") from None
    return moved, vanished


def _belongs_to_kernel(thread: int) -> bool:
    """io_uring's workers are listed among a process's threads, and some kernels refuse to move them."""
    try:
        with open(f"/proc/self/task/{thread}/comm", "rb") as name:
            return name.read().startswith(b"iou-")
    except OSError:
        return True


def _threads() -> list[int]:
    try:
        # In a PID namespace that kept its parent's /proc, the numbers there would name other processes.
        if os.readlink("/proc/self") == str(os.getpid()):
            return [int(name) for name in os.listdir("/proc/self/task")]
    except FileNotFoundError:
        pass
    import threading

    return [thread.native_id for thread in threading.enumerate() if thread.native_id is not None]
