"""The stretches of time that a Meter measures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hwlease.engine.energy.result import Energy, SensorEnergy
from hwlease.errors import UsageError

if TYPE_CHECKING:
    from hwlease.engine.energy.meter import Meter
    from hwlease.engine.energy.result import Outcome, Outcomes
    from hwlease.engine.energy.sampler import Sampler, Snapshot

Function = TypeVar("Function", bound=Callable[..., Any])


class Window:
    """Open while any thread is inside it. Its figures cover all the time that it has been open, so far.

    Entering and leaving only read the sensors. The sums are made when a figure is asked for.
    """

    # Defaults live on the class, since a window may be made for every step of a fast loop.
    _depth = 0
    _earlier: tuple[float, Outcomes] = (0.0, {})
    """The seconds and outcomes of the stretches that have been summed."""
    _sampler: Sampler | None = None
    """With `_start` and `_end`, the stretch that has not."""
    _start: Snapshot
    _end: Snapshot

    def __init__(self, meter: Meter, name: str | None) -> None:
        self._meter = meter
        self.name = name

    def __enter__(self) -> Window:
        meter = self._meter
        with meter._lock:
            if not self._depth:
                if self._sampler:
                    self._so_far()
                sampler = meter._sampler or meter._start()
                self._start = sampler.snapshot()
                self._sampler = sampler
            self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._meter._lock:
            if self._depth == 1 and self._sampler:
                self._end = self._sampler.snapshot()
            self._depth -= 1

    def __call__(self, function: Function) -> Function:
        """Measure every call of a function. The result's `window` attribute is this window."""
        if not callable(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"a window cannot decorate {function!r:.80}; use `with meter.window():` instead")

        def call(*arguments: Any, **options: Any) -> Any:
            with self:
                return function(*arguments, **options)

        async def await_(*arguments: Any, **options: Any) -> Any:
            with self:
                return await function(*arguments, **options)

        def iterate(*arguments: Any, **options: Any) -> Any:
            with self:
                return (yield from function(*arguments, **options))

        wrapper: Any = call
        if inspect.iscoroutinefunction(function):
            wrapper = await_
        elif inspect.isgeneratorfunction(function):
            wrapper = iterate
        functools.update_wrapper(wrapper, function)
        wrapper.window = self
        return cast(Function, wrapper)

    def _so_far(self) -> tuple[float, Outcomes]:
        with self._meter._lock:
            if not self._sampler:
                return self._earlier
            end = self._sampler.snapshot() if self._depth else self._end
            seconds, earlier = self._earlier
            outcomes = self._sampler.between(self._start, end)
            if earlier:
                outcomes = {key: _joined(earlier[key], outcome) for key, outcome in outcomes.items()}
            sums = seconds + end[0] - self._start[0], outcomes
            if not self._depth:
                self._earlier, self._sampler = sums, None
            return sums

    def _result(self) -> tuple[float, Energy]:
        seconds, outcomes = self._so_far()
        if not seconds and not outcomes:
            return 0.0, Energy.unmeasured("the window has not been entered")
        return seconds, self._meter._plan.energy(outcomes)

    @property
    def seconds(self) -> float:
        return self._so_far()[0]

    @property
    def total_j(self) -> float | None:
        """None when nothing could be measured: `reason` says why."""
        return self._result()[1].total_j

    @property
    def lease_j(self) -> float | None:
        """The energy of the parts that only this lease could have used."""
        return self._result()[1].lease_j

    @property
    def shared_j(self) -> float | None:
        return self._result()[1].shared_j

    @property
    def sensors(self) -> tuple[SensorEnergy, ...]:
        return self._result()[1].sensors

    @property
    def complete(self) -> bool:
        """Whether every part was measured all the time. If not, `missing` says what was not."""
        return self._result()[1].complete

    @property
    def missing(self) -> tuple[str, ...]:
        return self._result()[1].missing

    @property
    def reason(self) -> str | None:
        return self._result()[1].reason

    def to_dict(self) -> dict[str, Any]:
        """The `energy` block of a job's report, with `name` and `seconds`, all as of one moment."""
        seconds, energy = self._result()
        return {"name": self.name, "seconds": seconds, **energy.to_dict()}

    def __repr__(self) -> str:
        seconds, energy = self._result()
        return f"<Window {self.name!r}: {seconds:.3f} s, {energy.summary()}>"


def _joined(earlier: Outcome, later: Outcome) -> Outcome:
    joules = [each for each in (earlier[0], later[0]) if each is not None]
    return round(sum(joules), 9) if joules else None, later[1] or earlier[1]
