"""Pinning a whole process to some CPUs.

Linux pins one thread at a time, and a new thread inherits the CPU affinity of the thread that starts it. The
program may be starting threads while we pin them, so we repeat until no thread can have the old CPUs.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from hwlease._base import procfs
from hwlease._base.units import format_cpu_list
from hwlease.errors import Error, UsageError

_MOST_PASSES = 200

_CLONE_CPU_S = 0.001
"""Far more CPU time than clone() needs to start a thread, which is some tens of microseconds."""
_CLONE_TIMEOUT_S = 1.0
"""The longest wait for moved threads to run. A thread that is blocked on a dead disk might never do so."""
_CLONE_POLL_S = 0.0005


def pin_process(cpus: Iterable[int]) -> None:
    """Pin every thread of this process to `cpus`.

    Raises `UsageError`, with nothing changed, if the kernel does not grant all of them. Raises `Error` if a
    thread cannot be moved or keeps moving back.
    """
    wanted = set(cpus)
    _pin_this_thread(wanted)
    maybe_cloning: set[int] = set()
    for _ in range(_MOST_PASSES):
        moved, saw_all = _pin_threads(wanted)
        if moved:
            maybe_cloning |= moved
        elif maybe_cloning:
            _wait_until_out_of_clone(maybe_cloning)
            maybe_cloning.clear()
        elif saw_all:
            return
    # If threads start and end all the time, no pass may ever see them all. That is harmless as long as the
    # last pass moved none, because new threads then inherit the new affinity.
    if moved:
        raise Error(
            f"threads keep leaving CPUs {format_cpu_list(wanted)}: something else in this process pins them; "
            "switch off the thread binding of its libraries"
        )


def move_back(pid: int, cpus: set[int]) -> None:
    """Take away from each thread of another process the CPUs that are not among `cpus`.

    A thread that would have no CPU left gets all of `cpus`. `pid` is the process's number in /proc.
    """
    with suppress(OSError):
        for thread in map(int, os.listdir(f"/proc/{pid}/task") if _has_own_proc() else ()):
            with suppress(OSError):  # The thread may have ended, or may run as another user.
                os.sched_setaffinity(thread, os.sched_getaffinity(thread) & cpus or cpus)


def thread_affinities() -> dict[int, set[int]]:
    """Return the CPU affinity of each thread of this process, by thread id."""
    affinities = {}
    for thread in _threads():
        with suppress(ProcessLookupError):
            affinities[thread] = os.sched_getaffinity(thread)
    return affinities


def permitted_cpus(cpus: Iterable[int]) -> set[int]:
    """Return those of the CPUs that are online and in this process's cpuset, whatever its affinity."""
    earlier = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cpus)
        return os.sched_getaffinity(0)
    except OSError:
        return set()
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, earlier)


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


def _pin_threads(wanted: set[int]) -> tuple[set[int], bool]:
    """Pin each listed thread once. Return those that had to be moved, and whether every thread was seen."""
    threads = _threads()
    # The kernel's listing of threads can skip a live thread if another ends during the listing (see
    # `next_tid` in Linux's fs/proc/base.c). So the listing counts as complete only if its length equals the
    # kernel's count taken afterwards, and every listed thread still exists in the loop below.
    saw_all = not _has_own_proc() or len(threads) == int(procfs.status_field("self", "Threads"))
    moved = set()
    for thread in threads:
        try:
            if os.sched_getaffinity(thread) != wanted:
                os.sched_setaffinity(thread, wanted)
                moved.add(thread)
        except ProcessLookupError:
            saw_all = False  # Before it ended, this thread may have started another on the old CPUs.
        except OSError as error:
            if not _belongs_to_kernel(thread):
                raise Error(f"cannot pin thread {thread} of this process: {error.strerror}") from None
    return moved, saw_all


def _wait_until_out_of_clone(threads: Iterable[int]) -> None:
    """Wait until these threads have finished any clone() call that they were in when we moved them.

    clone() copies the caller's affinity first, and lists the new thread last. On a busy CPU the caller can
    wait for milliseconds in between, so a thread with the old CPUs can appear after the last pass.
    A thread has left clone() once it has slept, ended or used `_CLONE_CPU_S` of CPU time.
    """
    deadline = time.monotonic() + _CLONE_TIMEOUT_S
    cpu_s_at_start = {thread: _cpu_s_if_active(thread) for thread in threads}
    for thread, start_s in cpu_s_at_start.items():
        while start_s is not None and time.monotonic() < deadline:
            cpu_s = _cpu_s_if_active(thread)
            if cpu_s is None or cpu_s - start_s >= _CLONE_CPU_S:
                break
            time.sleep(_CLONE_POLL_S)


def _cpu_s_if_active(thread: int) -> float | None:
    """Return a thread's CPU time if it is runnable or blocked in the kernel. Otherwise return None."""
    try:
        _, (state, *_) = procfs.read_stat(f"self/task/{thread}")
        # Linux derives the id of a thread's CPU clock like this. `time.pthread_getcpuclockid` would need a
        # pthread handle, which we do not have for the threads of native libraries.
        return time.clock_gettime(~thread << 3 | 6) if state in (b"R", b"D") else None
    except OSError:
        return None


def _belongs_to_kernel(thread: int) -> bool:
    """Return whether a thread is an io_uring worker or has ended. Some kernels refuse to move either."""
    try:
        return procfs.read_stat(f"self/task/{thread}")[0].startswith("iou-")
    except OSError:
        return True


def _threads() -> list[int]:
    """Return the ids of this process's threads. Without a usable /proc, only Python's threads are known."""
    if _has_own_proc():
        return [int(name) for name in os.listdir("/proc/self/task")]
    return [thread.native_id for thread in threading.enumerate() if thread.native_id is not None]


def _has_own_proc() -> bool:
    """Return False if /proc is missing, or is that of an outer PID namespace, whose ids differ from ours."""
    try:
        return procfs.own_pid() == os.getpid()
    except FileNotFoundError:
        return False
