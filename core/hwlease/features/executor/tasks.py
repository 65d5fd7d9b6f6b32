"""A submitted call and its future."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import xxhash

from hwlease.engine.pool import Report
from hwlease.errors import UsageError
from hwlease.features.executor.context import Context
from hwlease.features.executor.failures import describe
from hwlease.features.executor.outcomes import Outcome
from hwlease.features.executor.pickling import Pieces, TaskPickler

T = TypeVar("T")

_SHARED_FROM_BYTES = 1024
_shared_pieces: WeakValueDictionary[int, memoryview] = WeakValueDictionary()


class Call(NamedTuple):
    """A function and its arguments. They are pickled at submission, so later changes have no effect."""

    pieces: Pieces
    classes: dict[int, type]
    """The classes that were sent with the call. This keeps them alive until the result is unpickled."""
    context: Context

    @classmethod
    def of(cls, name: str, context: Context, function: object, args: object, kwargs: object) -> Call:
        """Pickle a call, or raise `UsageError`."""
        pickler = TaskPickler()
        try:
            pieces = pickler.pieces_of_call(function, args, kwargs)
        except Exception as error:
            raise UsageError(
                f"task {name} cannot be pickled ({describe(error)}); create such an object inside the task, "
                "and not in an argument or in a global variable that the task uses"
            ) from error
        return cls([_shared_copy(piece) for piece in pieces], pickler.classes, context)


def _shared_copy(piece: bytes | memoryview) -> bytes | memoryview:
    """Return an immutable copy of a piece of a pickle.

    Equal large pieces share one copy, so a data set that is passed to a thousand tasks is stored once.
    """
    if len(piece) < _SHARED_FROM_BYTES:
        # The pickler makes a small piece by shrinking a larger buffer. Keeping that object for each task
        # would fragment memory, so copy it.
        return memoryview(piece).tobytes()
    digest = xxhash.xxh3_128_intdigest(piece)
    if (copy := _shared_pieces.get(digest)) is None:
        copy = _shared_pieces[digest] = memoryview(bytes(piece))
    return copy


class TaskFuture(Future[T]):
    """The future of a task. Once it is done, `report` says where the task ran and how it ended."""

    def __init__(self, name: str, on_cancel: Callable[[], None]) -> None:
        super().__init__()
        self._name, self._on_cancel, self._submitted = name, on_cancel, time.monotonic()
        self._call: Call | None = None
        self._report: Report | Callable[[], Report] | None = None
        self._has_left_pending = False

    @property
    def report(self) -> Report | None:
        """The task's `Report`. It is None until the future is done, and if the task was cancelled."""
        # Making a report would take longer than the rest of a quick task, so it is done on demand.
        if callable(report := self._report):
            report = self._report = report()
        return report

    def cancel(self) -> bool:
        """Cancel the task unless it has started, and return whether it is cancelled."""
        if not super().cancel():
            return False
        # Tell `concurrent.futures.wait` and `as_completed` now. They would otherwise learn of the
        # cancellation only when the scheduler reached this task.
        self._begin()
        with self._condition:
            call, self._call = self._call, None
        if call:
            self._on_cancel()
        return True

    def _begin(self) -> bool:
        """Mark the task as running, and return False if it has been cancelled. This may be repeated."""
        with self._condition:
            if not self._has_left_pending:
                self._has_left_pending = True
                self.set_running_or_notify_cancel()
            return not self.cancelled()

    def _finish(self, outcome: Outcome) -> None:
        """Set the result or the exception, and run the future's callbacks."""
        result, error = outcome.unpack(self._name)
        self._call, self._report = None, outcome.report
        if error is None:
            self.set_result(result)
        else:
            self.set_exception(error)
