"""`Window`, the part of a program's run that a Meter measures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hwlease.engine.energy.result import Energy, SensorEnergy
from hwlease.errors import UsageError

if TYPE_CHECKING:
    from hwlease.engine.energy.plan import SensorPlan
    from hwlease.engine.energy.result import Outcome, Outcomes, SensorKey
    from hwlease.engine.energy.sampler import Sampler, Snapshot
    from hwlease.engine.energy.shared_sampler import SharedSampler

Function = TypeVar("Function", bound=Callable[..., Any])


class Window:
    """Measures the time and energy spent inside a `with` block or a decorated function.

    Get one from `Meter.window()`. A window is open while any thread is inside it, so nested and concurrent
    uses count once. It may be entered again, and its figures cover all the time that it has been open.
    They can also be read while it is open. Entering a window of a closed Meter raises `UsageError`.

    Attributes:
        name: The label that was given to `Meter.window()`.
    """

    # A program may make a window for every step of a fast loop. To keep that cheap, the defaults are class
    # attributes, and entering and leaving only take snapshots. The sums wait until a figure is asked for.
    _depth = 0
    """How many `with` blocks are inside the window now, over all threads."""
    _earlier: tuple[float, Outcomes] = (0.0, {})
    """The seconds and outcomes of the earlier times that the window was open, added up."""
    _sampler: Sampler | None = None
    """The sampler that took `_start` and `_end`, or None once their interval has been added to `_earlier`."""
    _used_from_outside: frozenset[SensorKey] = frozenset()
    _plan: SensorPlan | None = None
    """The sensors that count, if the window measures only some of the meter's devices."""
    _start: Snapshot
    _end: Snapshot

    def __init__(self, shared: SharedSampler, name: str | None) -> None:
        self._shared = shared
        self.name = name

    def __enter__(self) -> Window:
        shared = self._shared
        with shared.lock:
            if not self._depth:
                if self._sampler:
                    self._sum_intervals()  # Add up the previous interval before `_start` is overwritten.
                sampler = shared.current or shared.start()
                self._start = sampler.snapshot()
                self._sampler = sampler
            self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._shared.lock:
            if self._depth == 1 and self._sampler:
                self._end = self._sampler.snapshot()
            self._depth -= 1

    def __call__(self, function: Function) -> Function:
        """Decorate a function so that this window measures every call of it.

        Args:
            function: A plain function, or a coroutine or generator function. The last two are measured
                from their first step to their end, including the time in which they are suspended.

        Returns:
            The wrapped function. Its `window` attribute is this window.

        Raises:
            UsageError: `function` is an asynchronous generator function, or is not callable.
        """
        if not callable(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"a window cannot decorate {function!r:.80}; use `with meter.window():` instead")

        def call(*arguments: Any, **options: Any) -> Any:
            with self:
                return function(*arguments, **options)

        async def call_coroutine(*arguments: Any, **options: Any) -> Any:
            with self:
                return await function(*arguments, **options)

        def call_generator(*arguments: Any, **options: Any) -> Any:
            with self:
                return (yield from function(*arguments, **options))

        wrapper: Any = call
        if inspect.iscoroutinefunction(function):
            wrapper = call_coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = call_generator
        functools.update_wrapper(wrapper, function)
        wrapper.window = self
        return cast(Function, wrapper)

    def _sum_intervals(self) -> tuple[float, Outcomes]:
        """Return the seconds and outcomes of all the intervals in which the window has been open."""
        with self._shared.lock:
            if not self._sampler:
                return self._earlier
            end = self._sampler.snapshot() if self._depth else self._end
            seconds, earlier = self._earlier
            outcomes = self._sampler.between(self._start, end)
            self._used_from_outside |= self._sampler.used_from_outside(self._start, end)
            if earlier:
                outcomes = {key: _add_outcomes(earlier[key], outcome) for key, outcome in outcomes.items()}
            sums = seconds + end[0] - self._start[0], outcomes
            if not self._depth:
                self._earlier, self._sampler = sums, None
            return sums

    def _result(self) -> tuple[float, Energy]:
        seconds, outcomes = self._sum_intervals()
        if not seconds and not outcomes:
            return 0.0, Energy.unmeasured("the window has not been entered")
        return seconds, (self._plan or self._shared.plan).energy(outcomes, self._used_from_outside)

    @property
    def seconds(self) -> float:
        """How long the window has been open, in total."""
        return self._sum_intervals()[0]

    @property
    def total_j(self) -> float | None:
        """The joules of all measured parts. It is None if nothing was measured, and `reason` says why."""
        return self._result()[1].total_j

    @property
    def lease_j(self) -> float | None:
        """The joules of the parts that only this lease could have used, or None if none was measured."""
        return self._result()[1].lease_j

    @property
    def shared_j(self) -> float | None:
        """The joules of the parts that other jobs could have used too, or None if none was measured."""
        return self._result()[1].shared_j

    @property
    def sensors(self) -> tuple[SensorEnergy, ...]:
        """The result of each sensor, including the sensors that are left out of the total."""
        return self._result()[1].sensors

    @property
    def complete(self) -> bool:
        """Whether every part was measured all the time. If not, `missing` says what was not."""
        return self._result()[1].complete

    @property
    def missing(self) -> tuple[str, ...]:
        """Each part that is absent from the total for some or all of the time, as `part: why`."""
        return self._result()[1].missing

    @property
    def reason(self) -> str | None:
        """Why `total_j` is None. It is None if there is a total."""
        return self._result()[1].reason

    def to_dict(self) -> dict[str, Any]:
        """Return `name`, `seconds` and the keys of a report's `energy` block, all as of one moment."""
        seconds, energy = self._result()
        return {"name": self.name, "seconds": seconds, **energy.to_dict()}

    def __repr__(self) -> str:
        seconds, energy = self._result()
        return f"<Window {self.name!r}: {seconds:.3f} s, {energy.summary()}>"


def _add_outcomes(earlier: Outcome, later: Outcome) -> Outcome:
    joules = [each for each in (earlier[0], later[0]) if each is not None]
    return round(sum(joules), 9) if joules else None, later[1] or earlier[1]
