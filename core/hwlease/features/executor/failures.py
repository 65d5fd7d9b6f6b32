"""Carrying an exception and its traceback from a worker to the program."""

from __future__ import annotations

import pickle
from typing import NamedTuple

from hwlease._base.messages import shortened
from hwlease.errors import Error

_LONGEST_SUMMARY = 500


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that came from a worker. Its message is the worker's traceback."""


class Failure(NamedTuple):
    """Why a task has no result. The texts reach the program even if the exception cannot be pickled."""

    summary: str
    """What happened, as the rest of a sentence that begins with "task NAME"."""
    traceback: str
    pickled: bytes | None = None

    @classmethod
    def of(cls, error: BaseException, summary: str, pickled: bytes | None = None) -> Failure:
        import traceback

        return cls(summary, "".join(traceback.format_exception(error)), pickled)

    def exception(self, task_name: str) -> BaseException:
        """Return the exception for the task's future: the task's own if possible, or else an `Error`."""
        error: BaseException = Error(f"task {task_name} {self.summary}")
        if self.pickled is not None:
            try:
                error = pickle.loads(self.pickled)
            except Exception as problem:
                error = Error(f"{error}, and that exception cannot be unpickled here ({describe(problem)})")
        # Plain assignment would fail if the exception's class is a frozen dataclass.
        BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"\n{self.traceback.rstrip()}"))
        return error


def describe(error: BaseException) -> str:
    """Return an exception's class and message, as the last line of a traceback has them."""
    import traceback

    return shortened("".join(traceback.format_exception_only(error)).strip(), _LONGEST_SUMMARY)
