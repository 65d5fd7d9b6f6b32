"""`Executor`, the class that programs use."""

from __future__ import annotations

import concurrent.futures
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from hwlease._base.environ import original_cpus
from hwlease._base.units import parse_timeout
from hwlease.engine.pool import Hardware, Request, Service, make_request, preview_request
from hwlease.errors import Timeout, Unsatisfiable, UsageError
from hwlease.features.executor.background import Background
from hwlease.features.executor.calls import ForEach, name_of
from hwlease.features.executor.context import current_context
from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.tasks import Call, TaskFuture
from hwlease.records import Device

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each submitted function in a supervised process that has a lease of its own.

    The arguments that are not listed here are those of `Pool.acquire`, and describe each task's lease.

    Args:
        max_workers: The most tasks to run at once. By default, as many run as the host grants leases.
        max_tasks_per_child: How many tasks a process and its lease serve, or None for no limit. They are
            given up sooner when there is no work, or when another request waits for the devices.
        name: A name for `hwlease status`, `stop` and `history`. The default is the function's name.
        time_limit: Stop a task that runs for longer than this.
        timeout: The longest time that a task waits for a lease while none of the others runs.
        plugins: The names of importable modules to load as plugins, besides the installed ones.

    Raises:
        Unsatisfiable: This host can never grant the request.
        UsageError: An argument is malformed.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        max_tasks_per_child: int | None = 1,
        devices: int | None = None,
        device_ids: Iterable[int | str | Device] | int | str | None = None,
        backend: str | None = None,
        model: str | None = None,
        min_memory: str | None = None,
        exclude: Iterable[int | str | Device] | int | str | None = None,
        memory: str | None = None,
        cpus: int | str | None = None,
        allow: Iterable[str] | str = (),
        name: str | None = None,
        time_limit: float | str | None = None,
        timeout: float | str | None = None,
        plugins: Sequence[str] = (),
    ) -> None:
        most_workers = _limit(max_workers, "max_workers")
        most_tasks, timeout_s = _limit(max_tasks_per_child, "max_tasks_per_child"), parse_timeout(timeout)
        conditions: dict[str, Any] = {"model": model, "min_memory": min_memory, "exclude": exclude}
        request = make_request(
            devices, device_ids, backend, memory, cpus, allow, name, time_limit, **conditions
        )
        if max_workers is None and not (request.wants_devices or request.cpus):
            # A request for nothing is always granted, so without a limit all tasks would start at once.
            most_workers = len(original_cpus())
        service, task_limit_s = Service(Hardware(plugins), reuse_launchers=True), math.inf
        try:
            if most_tasks > 1 and request.time_limit_s is not None:
                # The limit applies to each task. On a lease that serves several tasks it would limit their
                # total, so `Worker` enforces it instead.
                limit_s = service.hardware.adjusted(request).time_limit_s or math.inf
                without_limit = request._replace(time_limit_s=None)
                if _lasts_for_several_tasks(service.hardware, without_limit, limit_s):
                    task_limit_s, request = limit_s, without_limit
                else:
                    most_tasks = 1
            with suppress(Timeout):
                preview_request(service, request, timeout_s)
        except BaseException:
            service.hardware.close()
            raise
        self._background = Background(
            service,
            request,
            timeout_s=timeout_s,
            most_workers=most_workers,
            most_tasks=most_tasks,
            task_limit_s=task_limit_s,
        )

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]:
        """Schedule `fn(*args, **kwargs)`, and return its future, which has a `report` once it is done.

        The call is pickled now. If it cannot be, its future fails with a `UsageError`.

        Raises:
            Error: The executor has been shut down or stopped. This error is also a `RuntimeError`.
            UsageError: `fn` is not callable.
        """
        self._background.require_open()
        if not callable(fn):
            raise UsageError(
                f"submit takes a function, not a {type(fn).__name__}: write submit(f, x), not submit(f(x))"
            )
        name = name_of(fn)
        task: TaskFuture[T] = TaskFuture(name, self._background.backlog.note_cancelled)
        try:
            task._call = Call.of(name, current_context(), fn, args, kwargs)
        except UsageError as error:
            task._finish(Outcome.not_started(error))
        else:
            self._background.add(task)
        return task

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        """Submit `fn` for each item, and return an iterator over the results in the same order.

        Args:
            fn: The function, which takes one argument from each iterable.
            iterables: The arguments.
            timeout: The iterator raises `TimeoutError` if a result is missing this long after the call.
            chunksize: How many items make one task, which has one process and one time limit.
            options: Further arguments of `concurrent.futures.Executor.map`, such as `buffersize` in Python
                3.14.
        """
        if _limit(chunksize, "chunksize") == 1:
            return super().map(fn, *iterables, timeout=timeout, **options)
        items = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(items, chunksize)), [])
        return chain.from_iterable(super().map(ForEach(fn), chunks, timeout=timeout, **options))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. If Ctrl-C interrupts the wait, the tasks are cancelled or stopped.

        Args:
            wait: Whether to return only when every future is done and every lease is released.
            cancel_futures: Whether to cancel the tasks that have not started.
        """
        if self._background.backlog.is_inherited:
            return
        self._background.shut_down()
        if cancel_futures:
            self._background.backlog.cancel_all()
        if wait:
            try:
                self._background.wait()
            except BaseException:
                self._stop_tasks()
                raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        if _is_interruption(error) and not self._background.backlog.is_inherited:
            self._stop_tasks()
        else:
            self.shutdown()
        return False

    def _stop_tasks(self) -> None:
        """Cancel the waiting tasks, and stop the running ones. Another Ctrl-C kills them."""
        try:
            self._background.interrupt()
            self._background.wait()
        except BaseException:
            self._background.interrupt()
            self._background.wait()
            raise


def _lasts_for_several_tasks(hardware: Hardware, request: Request, task_limit_s: float) -> bool:
    """Return whether the site allows a lease so long that a task can start halfway and use its whole time."""
    try:
        return (hardware.adjusted(request).time_limit_s or math.inf) >= 2 * task_limit_s
    except Unsatisfiable:  # The site demands a time limit.
        return False


def _limit(value: Any, parameter: str) -> float:
    """Return a count of 1 or more as it is, and None as infinity. Raises `UsageError`."""
    if value is None:
        return math.inf
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise UsageError(f"{parameter}= takes a whole number, 1 or more, not {value!r:.80}")
    return int(value)


def _is_interruption(error: BaseException | None) -> bool:
    """Return whether an exception means that the program must end soon, as after Ctrl-C or SIGTERM."""
    if isinstance(error, SystemExit):
        return bool(error.code)
    return not isinstance(error, Exception | GeneratorExit | None)
