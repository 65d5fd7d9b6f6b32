"""Telling a device that kills its jobs from jobs that fail for their own reasons.

A run of failures on one device proves little. A job that fails at once frees its device for the next job, so
three bad lines in a row usually all land on the same device. After three failures, a device is therefore only
a *suspect*. A suspect gets a single job now and then, with longer and longer pauses, and one success clears
it. A suspect is *blamed*, and gets no more jobs, when its failures are too many to explain by chance, given
how jobs fare on other devices.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

_FAILURES_TO_SUSPECT = 3
_FAILURES_TO_BLAME = 5
_LARGEST_CHANCE = 0.005
_FIRST_PAUSE_S = 600
_PAUSE_GROWTH = 3


@dataclass
class Streak:
    """The failures on one device since its last success, and the results on other devices meanwhile."""

    tasks: set[int] = field(default_factory=set)
    """The numbers of the tasks that failed on the device. A task that fails again is no new evidence."""
    attempts: int = 0
    last_failure_at: float = 0.0
    successes_since_last_failure: int = 0
    successes_elsewhere: int = 0
    failures_elsewhere: int = 0
    own_tasks_succeeded_elsewhere: int = 0
    """How many of `tasks` succeeded when they were retried on another device."""
    is_blamed: bool = False

    @property
    def is_suspect(self) -> bool:
        return len(self.tasks) >= _FAILURES_TO_SUSPECT

    def is_paused(self, now: float) -> bool:
        """Return whether the device should get no job now.

        A suspect's first pause ends when one job succeeds on another device, or after ten minutes. Each
        further task that fails on the suspect triples both limits.
        """
        if not self.is_suspect or self.is_blamed:
            return self.is_blamed
        length: int = _PAUSE_GROWTH ** (len(self.tasks) - _FAILURES_TO_SUSPECT)
        return (
            self.successes_since_last_failure < length
            and now - self.last_failure_at < _FIRST_PAUSE_S * length
        )

    def chance(self) -> float:
        """Return the probability that a device as good as the others would fail this often in a row.

        The chance of each failure is estimated from the other devices' results, by Laplace's rule of
        succession.
        """
        failures, jobs = self.failures_elsewhere, self.failures_elsewhere + self.successes_elsewhere
        return math.prod((failures + 1 + n) / (jobs + 2 + n) for n in range(len(self.tasks)))


class Suspects:
    """Follows the results of a batch's jobs on each device. Devices are known by their keys."""

    def __init__(self) -> None:
        self._streaks: dict[str, Streak] = {}
        self._have_worked: set[str] = set()
        self._failures = 0
        self._working_device_has_failed = False
        """Whether a job has failed on a device on which a later job succeeded."""

    def __bool__(self) -> bool:
        """Return whether the last job on any device has failed."""
        return bool(self._streaks)

    def add_success(self, task: int, devices: Collection[str]) -> None:
        self._have_worked.update(devices)
        for device in devices:
            self._working_device_has_failed |= self._streaks.pop(device, None) is not None
        for streak in self._streaks.values():
            streak.successes_elsewhere += 1
            streak.successes_since_last_failure += 1
            streak.own_tasks_succeeded_elsewhere += task in streak.tasks

    def add_failure(self, task: int, devices: Collection[str], now: float) -> None:
        self._failures += 1
        for device in self._streaks.keys() - devices:
            self._streaks[device].failures_elsewhere += 1
        for device in devices:
            streak = self._streaks.setdefault(device, Streak())
            streak.tasks.add(task)
            streak.attempts += 1
            streak.last_failure_at, streak.successes_since_last_failure = now, 0
            streak.is_blamed |= self._is_beyond_chance(streak)

    def _is_beyond_chance(self, streak: Streak) -> bool:
        # In a long sweep with many failures, some healthy device will have a streak by chance, since every
        # failure can begin a streak. So the limit is divided by the square of the number of failures outside
        # this streak. The total chance of blaming a healthy device then stays small in a sweep of any length.
        limit = _LARGEST_CHANCE / (1 + self._failures - streak.attempts) ** 2
        return len(streak.tasks) >= _FAILURES_TO_BLAME and streak.chance() < limit

    def better_avoided(
        self, task: int, is_retry: bool, in_use: Collection[str], now: float
    ) -> tuple[str, ...]:
        """Return the devices that a task should not get while there are others, the worst first.

        A retry avoids every suspect. It also avoids a device on which its task has failed, unless a job has
        succeeded there since. A suspect that is in use gets no second job, even if it has room for another
        share.
        """
        return tuple(
            device
            for device, streak in sorted(self._streaks.items(), key=lambda each: -each[1].attempts)
            if task in streak.tasks
            or streak.is_paused(now)
            or (streak.is_suspect and (is_retry or device in in_use))
        )

    def worse_than_waiting(self) -> frozenset[str]:
        """Return the devices that fail so often that waiting for any other device is better."""
        return frozenset(
            device
            for device, streak in self._streaks.items()
            if streak.is_blamed
            or (
                len(streak.tasks) >= _FAILURES_TO_BLAME
                and streak.successes_elsewhere > streak.failures_elsewhere
            )
        )

    def blamed(self) -> dict[str, Streak]:
        """Return the devices that get no more jobs."""
        return {device: streak for device, streak in self._streaks.items() if streak.is_blamed}

    def named_in_summary(self) -> dict[str, Streak]:
        """Return the devices that the summary names.

        A short sweep ends before a device has enough failures to be blamed. So if all of the sweep's failures
        were on suspects, a suspect is named too if no job ever succeeded on it, or if tasks that failed on it
        then succeeded on other devices.
        """
        only_suspects_failed = not self._working_device_has_failed and all(
            streak.is_suspect for streak in self._streaks.values()
        )
        return {
            device: streak
            for device, streak in self._streaks.items()
            if streak.is_blamed
            or self._is_beyond_chance(streak)
            or (
                only_suspects_failed
                and streak.successes_elsewhere >= _FAILURES_TO_SUSPECT
                and (device not in self._have_worked or streak.own_tasks_succeeded_elsewhere > 1)
            )
        }
