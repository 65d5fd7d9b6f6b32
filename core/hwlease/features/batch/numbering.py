"""Job numbers that stay the same when a batch is edited and resumed.

Jobs use their number for a seed or an output folder. If the number were simply the job's position, adding a
line or a value would give a new job the number of a finished job, whose output would then be overwritten.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Set
from itertools import count

from hwlease.features.batch.tasks import Identity, Task


class Numbering:
    """Gives a task the number that it had before, and a new task the lowest number that is free.

    Args:
        succeeded: The numbers of the jobs that have succeeded. These are never given out again.
        started: The short digest of the job that last had each number.
        remaining: The tasks that will be numbered. If a job that did not succeed is no longer among them, its
            number becomes free. So when the user corrects a failed line, the new line usually gets the same
            number.
    """

    def __init__(self, succeeded: Set[int], started: Mapping[int, str], remaining: Iterable[Task]) -> None:
        unfinished: dict[str, deque[int]] = defaultdict(deque)
        for number in sorted(started.keys() - succeeded):
            unfinished[started[number]].append(number)
        self._kept: dict[Identity, int] = {}
        for task in remaining if unfinished else ():
            if numbers := unfinished.get(task.identity.short_digest):
                self._kept[task.identity] = numbers.popleft()
                if not numbers:
                    del unfinished[task.identity.short_digest]
                if not unfinished:
                    break
        kept = set(self._kept.values())
        self._free = (number for number in count(1) if number not in succeeded and number not in kept)

    def number_for(self, task: Task) -> int:
        """Return a task's number. Call this once for each task, in the order of the batch."""
        return self._kept.get(task.identity) or next(self._free)
