"""Finding the times at which jobs overlap, so that totals count each second of a *part* only once.

A part is a device or a CPU package's sensor. A job is identified by its position in the `Columns`.

Two jobs can use a part at the same time only if they have the same lease, or if one's lease is nested in the
other's. All other jobs count in full, even if a change of the system clock makes them seem to overlap.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from operator import add, ne

from hwlease.features.history.columns import SHARE, WHOLE_SECONDS, Columns, Parts

Period = tuple[float, float, int]
"""The start and end of a time in which a lease's jobs ran without a break, and its last job's position."""
ROUNDING_S = 1e-4
"""Times closer than this count as equal. It is below a report's precision, and above float rounding."""


class Overlaps:
    """The overlaps between jobs on one kind of part. `parts` is a column: the devices, or the CPU sensors."""

    def __init__(self, jobs: Columns, parts: Sequence[Parts]) -> None:
        self._jobs, self._parts = jobs, parts
        self._periods: dict[str | None, list[Period]] = defaultdict(list)
        self._parent_of: dict[str | None, str | None] = {}
        self._own_time: dict[int, tuple[float, float]] = {}
        """For a job that overlaps earlier jobs of its lease: when they had all ended, and when it ended."""

    def uncovered_seconds(self) -> dict[int, float]:
        """Return, by position, the seconds to count for each job that must not be counted in full."""
        jobs, parts = self._jobs, self._parts
        everyone = range(len(parts))
        nested = list(compress(everyone, jobs.parents))
        self._parent_of = {jobs.ids[i]: jobs.parents[i] for i in nested}
        listed = set(jobs.ids)
        if unlisted := set(self._parent_of.values()) - listed:
            self._find_parents([i for i in nested if jobs.parents[i] in unlisted and parts[i]])
        related = set(self._parent_of.values())
        if len(listed) < len(parts):
            related.update(lease for lease, count in Counter(jobs.ids).items() if count > 1)
        related.discard(None)
        if related:
            self._join_jobs([i for i in compress(everyone, map(related.__contains__, jobs.ids)) if parts[i]])
        seconds = {i: end - start for i, (start, end) in self._own_time.items()}
        seconds.update(self._seconds_outside_parents([i for i in nested if parts[i]]))
        return seconds

    def _find_parents(self, orphans: Sequence[int]) -> None:
        """Infer the parent of each lease that has nested jobs but no report, such as a lease from a `Pool`.

        `orphans` are the positions of those nested jobs.

        If another lease held a nested job's device exclusively from before the job's start until after its
        end, the job must have run inside that lease.
        """
        jobs, parts = self._jobs, self._parts
        # Each lease without a report is represented by one example: its longest nested job.
        longest = {jobs.parents[i]: i for i in sorted(orphans, key=jobs.wall_s.__getitem__)}
        examples = sorted(longest.values(), key=jobs.starts.__getitem__)
        starts = [jobs.starts[i] for i in examples]
        # Few jobs are running when an example starts, and `firsts` and `lasts` differ only for those jobs. A
        # second is added on both sides, because a start may be known only to the second.
        firsts = list(map(bisect_left, repeat([start + 1 for start in starts]), jobs.starts))
        lasts = list(map(bisect_right, repeat([s - 1 for s in starts]), map(add, jobs.starts, jobs.wall_s)))
        by_part: dict[str, list[int]] = defaultdict(list)
        for inner in examples:
            by_part[parts[inner][0]].append(inner)
        for outer in compress(range(len(parts)), map(ne, firsts, lasts)):
            if jobs.flags[outer] & SHARE:
                continue
            start, end = jobs.starts[outer], jobs.starts[outer] + jobs.wall_s[outer]
            for on_part in filter(None, map(by_part.get, parts[outer])):
                first = bisect_left(on_part, start - 1, key=jobs.starts.__getitem__)
                last = bisect_right(on_part, end + 1, key=jobs.starts.__getitem__)
                for inner in on_part[first:last]:
                    is_sibling = jobs.parents[inner] == jobs.parents[outer]
                    is_shorter = (jobs.wall_s[inner], inner) < (jobs.wall_s[outer], outer)
                    if is_shorter and not is_sibling and self._lies_within(inner, (start, end, outer)):
                        self._parent_of.setdefault(jobs.parents[inner], jobs.ids[outer])

    def _lies_within(self, job: int, period: Period) -> bool:
        """Return whether a job may have run wholly in a period, allowing for starts in whole seconds."""
        (first, last, last_job), jobs = period, self._jobs
        start, wall_s = jobs.starts[job], jobs.wall_s[job]
        starts_within = first <= start or (jobs.flags[job] & WHOLE_SECONDS and first < start + 1)
        ends_within = start + wall_s <= last + bool(jobs.flags[last_job] & WHOLE_SECONDS)
        return bool(starts_within and ends_within and wall_s <= last - first + ROUNDING_S)

    def _join_jobs(self, positions: Sequence[int]) -> None:
        """Join the jobs of each lease into periods, and note the time that each job adds to its period."""
        ids, starts, walls, flags = self._jobs.ids, self._jobs.starts, self._jobs.wall_s, self._jobs.flags
        # Sort by start. Jobs whose starts are known only to the second often tie. Among those, put jobs
        # shorter than a second first, since they may have run one after another, and then the others from the
        # longest down.
        order = sorted((starts[i], walls[i] - 1 if walls[i] < 1 else 1 / walls[i], i) for i in positions)
        for start, _, job in order:
            periods, wall_s = self._periods[ids[job]], walls[job]
            if not periods or start >= periods[-1][1]:
                periods.append((start, start + wall_s, job))
                continue
            first, last, last_job = periods[-1]
            if flags[job] & WHOLE_SECONDS:
                if last < start + 1:
                    # The previous job ended within this job's first second, so assume that they ran in turn.
                    periods[-1] = first, last + wall_s, job
                    continue
                if start - first <= 1:
                    # Two jobs that started almost together can be recorded a whole second apart, as at 0.99 s
                    # and 1.01 s. Treat them as having started at the same time.
                    start = first
            end = max(last, start + wall_s)
            self._own_time[job] = last, end
            periods[-1] = first, end, max(job, last_job)

    def _seconds_outside_parents(self, nested: Sequence[int]) -> Iterator[tuple[int, float]]:
        """Yield each nested job that overlaps a job of an ancestor lease, with its remaining seconds."""
        jobs = self._jobs
        periods_above = {parent: self._periods_above(parent) for parent in {jobs.parents[i] for i in nested}}
        for job in nested:
            if not (periods := periods_above[jobs.parents[job]]):
                continue
            start, wall_s = jobs.starts[job], jobs.wall_s[job]
            index = max(0, bisect_right(periods, (start, math.inf)) - 1)
            first, last, last_job = periods[index]
            # A job's line is written when the job ends. So if the parent's job started first and its line
            # comes later, the parent's job ran throughout the nested job. The recorded times may say
            # otherwise, if the machine was suspended or its clock was changed.
            if (first <= start and job < last_job and wall_s <= last - first) or any(
                self._lies_within(job, period) for period in periods[index : index + 2]
            ):
                yield job, 0.0
                continue
            start, end = self._own_time.get(job, (start, start + wall_s))
            near = periods[index : bisect_left(periods, (end,))]
            if covered_s := sum(max(0.0, min(end, last) - max(start, first)) for first, last, _ in near):
                yield job, end - start - covered_s

    def _periods_above(self, lease: str | None) -> list[Period]:
        """Return the periods in which a job of this lease, or of any lease above it, was running."""
        if lease not in self._parent_of:
            return self._periods.get(lease, [])
        chain: dict[str, list[Period]] = {}
        while lease and lease not in chain:
            chain[lease] = self._periods.get(lease, [])
            lease = self._parent_of.get(lease)
        if lease:  # The chain of parents has a cycle, which only an edited file can cause.
            return []
        joined: list[Period] = []
        for first, last, last_job in sorted(period for periods in chain.values() for period in periods):
            if joined and first <= joined[-1][1]:
                earlier = joined.pop()
                first, last, last_job = earlier[0], max(last, earlier[1]), max(last_job, earlier[2])
            joined.append((first, last, last_job))
        return joined
