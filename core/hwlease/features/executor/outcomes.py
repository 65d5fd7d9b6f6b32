"""How a task has ended, and what its future is told."""

from __future__ import annotations

import copy
import pickle
import signal
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import attrs

from hwlease._base.signals import signal_name
from hwlease._base.units import format_duration, utc_timestamp
from hwlease.engine.pool import Energy, Report
from hwlease.errors import Error
from hwlease.features.executor.connection import Kind, Message
from hwlease.features.executor.failures import describe

_SHARED_PROCESS = Energy.unmeasured("the task's process is reused, and `hwlease history` has its total")


class TaskFigures(NamedTuple):
    """The times of one task in a reused worker. Nothing else can be measured for a single task there."""

    began: float
    waited_s: float
    wall_s: float

    def put_into(self, report: Report) -> Report:
        """Turn a worker's report into this task's: set its times, and clear the worker's totals."""
        return attrs.evolve(
            report,
            started=utc_timestamp(self.began),
            started_ms=int(self.began % 1 * 1000),
            waited_s=round(self.waited_s, 3),
            wall_s=round(self.wall_s, 3),
            cpu_s=None,
            peak_rss_mib=None,
            energy=_SHARED_PROCESS,
            plugins={},
        )


class Outcome(NamedTuple):
    """A task's report, and the worker's answer or the error that takes its place."""

    report: Report | Callable[[], Report]
    answer: Message | BaseException

    @classmethod
    def not_started(cls, error: BaseException) -> Outcome:
        """Return the outcome of a task that no worker has received."""
        exit_code = error.exit_code if isinstance(error, Error) else Error.exit_code
        # Give each future its own copy of the error. Many tasks may fail for one reason, and every `raise`
        # of a shared exception would add to its traceback.
        own_error = copy.copy(error) if isinstance(error, Error) else error
        own_error.__cause__ = error.__cause__
        return cls(partial(Report, command=(), exit_code=exit_code), own_error)

    @classmethod
    def of_live_worker(cls, answer: Message | BaseException, report: Report, figures: TaskFigures) -> Outcome:
        """Return the outcome of a task whose worker still runs. `report` was made at the worker's start."""
        exit_code = 0 if _is_result(answer) else 1
        return cls(lambda: figures.put_into(attrs.evolve(report, ended="exit", exit_code=exit_code)), answer)

    @classmethod
    def cut_short(cls, name: str, report: Report) -> Outcome:
        """Return the outcome of a task whose worker ended, or was stopped, before the task had finished."""
        error = Error(f"task {name} {_how_it_ended(report)}")
        error.exit_code = report.exit_code or 1
        return cls(report, error)

    @property
    def has_returned(self) -> bool:
        return _is_result(self.answer)

    def unpack(self, name: str) -> tuple[Any, BaseException | None]:
        """Return the task's result and its exception, of which one is None."""
        if isinstance(self.answer, BaseException):
            return None, self.answer
        try:
            value = pickle.loads(self.answer.body)
            return (value, None) if self.answer.kind is Kind.RETURNED else (None, value.exception(name))
        except BaseException as problem:
            error = Error(
                f"task {name} returned a result that cannot be unpickled here ({describe(problem)})"
            )
            error.__cause__ = problem
            return None, error
        finally:
            self.answer.body.clear()


def _is_result(answer: Message | BaseException) -> bool:
    return isinstance(answer, Message) and answer.kind is Kind.RETURNED


def _how_it_ended(report: Report) -> str:
    after = f"after {format_duration(report.wall_s)}"
    if report.ended == "time_limit":
        return "reached its time limit; give the executor a longer time_limit="
    if report.ended == "stopped":
        by = f" by {report.stopped_by}" if report.stopped_by else ""
        return f"was stopped{by} {after}" + (f": {report.stop_reason}" if report.stop_reason else "")
    if report.ended not in ("exit", "abandoned"):
        return f"was stopped {after}, as one of its supervisors was killed"
    if report.signal is None:
        return f"ended {after} without a result, as its process exited with {report.exit_code}"
    cause = (
        "; the host or the container may have run out of memory" if report.signal == signal.SIGKILL else ""
    )
    return f"was killed by {signal_name(report.signal)} {after}{cause}"
