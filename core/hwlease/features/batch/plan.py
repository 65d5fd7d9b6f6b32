"""All the jobs of a batch: a file or a grid, as often as `--repeat` says, each with its own name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from hwlease.engine.pool import LONGEST_NAME
from hwlease.errors import UsageError
from hwlease.features.batch.placeholders import JOB, fill_in
from hwlease.features.batch.tasks import MOST_JOBS, Task, TaskSource, tasks_of


class Plan:
    """The tasks of a batch, which are made one at a time, since there may be a million.

    The whole file or grid runs once before its first command runs again. So a batch that is cut short has run
    all commands about equally often, and a larger `--repeat` only adds jobs at the end.
    """

    def __init__(self, source: TaskSource, repeats: int = 1, name: str | None = None) -> None:
        self._source, self._repeats, self._name = source, repeats, name
        if repeats == 0:
            raise UsageError("--repeat 0 would run nothing; leave it out to run each job once")
        if len(self) > MOST_JOBS:
            raise UsageError(
                f"--repeat {repeats} makes {len(self):,} jobs, which is more than the {MOST_JOBS:,} "
                "that a batch can have; split it"
            )
        if name and len(fill_in(name, {JOB: str(len(self)), **source.longest_values()})) > LONGEST_NAME:
            raise UsageError(
                f"--name {name!r:.80} would be longer than {LONGEST_NAME} characters with its values "
                "filled in; shorten it, or use {job} in place of a long value"
            )

    def __len__(self) -> int:
        return len(self._source) * self._repeats

    def texts(self) -> Iterable[str]:
        """Return a file's lines, or a grid's words and values. These hold any `$VARIABLE` in the commands."""
        return self._source.texts()

    def tasks(self) -> Iterator[Task]:
        """Yield the tasks with their positions as their numbers, and with `{job}` not yet filled in."""
        return tasks_of(chain.from_iterable(repeat(self._source, self._repeats)))

    def numbered(self, task: Task, number: int) -> Task:
        """Give a task from `tasks()` its final number, and fill in the placeholders that depend on it."""
        index = (task.number - 1) % len(self._source)
        command = self._source.numbered(index, number) or task.command
        name = self._name and fill_in(self._name, {JOB: str(number), **self._source.values(index)})
        template = None if command == task.command else task.command
        return Task(number, task.line, command, task.identity, name or None, template)
