"""Tasks, which are the jobs that a batch has to run, and how `--resume` recognises them."""

from __future__ import annotations

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

MOST_JOBS = 1_000_000

Command = tuple[str, ...]


class TaskSource(Protocol):
    """A batch file or a grid, which can be iterated more than once.

    It yields each command, with `{job}` still in it, and its line number, which is None in a grid.
    """

    def __len__(self) -> int: ...

    def texts(self) -> Iterable[str]:
        """Return a file's lines, or a grid's words and values, without expanding the grid."""

    def __iter__(self) -> Iterator[tuple[Command, int | None]]: ...

    def numbered(self, index: int, number: int) -> Command | None:
        """Return the command at this index with `{job}` filled in, or None if it has none."""

    def values(self, index: int) -> dict[str, str]:
        """Return the value of each axis for the command at this index. A file has no axes."""

    def longest_values(self) -> dict[str, str]:
        """Return the longest value of each axis."""


class Identity(NamedTuple):
    """Identifies a task for `--resume`. It depends on the command, so moving a line does not change it."""

    digest: bytes
    repeat: int
    """1 for the first job with this command, 2 for the second, and so on."""

    @property
    def short_digest(self) -> str:
        """The start of the digest, which goes in the name of the task's log."""
        return self.digest[:4].hex()


class Task(NamedTuple):
    """One command of a batch. Each attempt to run it is a job with its own lease."""

    number: int
    """Its position in the batch, counted from 1, unless the batch was edited before it was resumed."""
    line: int | None
    """Its line number in the batch file, or None in a grid."""
    command: Command
    identity: Identity
    name: str | None = None
    template: Command | None = None
    """The command before `{job}` was filled in, or None if it had no `{job}`. `identity` is its hash."""

    @property
    def text(self) -> str:
        """The command as a user would type it."""
        return shlex.join(map(portable, self.command)) if self.line is None else portable(self.command[-1])

    @property
    def log_name(self) -> str:
        # After the file is edited, another command may have this number. The digest keeps their logs apart.
        return f"{self.number:04}-{self.identity.short_digest}.log"


class Attempt(NamedTuple):
    """One run of a task. Its number counts from 1, and includes the runs in earlier batches."""

    task: Task
    number: int
    retries_left: int
    is_retry: bool = False


def portable(word: str) -> str:
    """Decode an argument or a path as UTF-8, so that `--resume` gets the same text under any locale.

    Invalid UTF-8 is left as it is.
    """
    try:
        return word if word.isascii() else os.fsencode(word).decode()
    except UnicodeError:
        return word


def digest_of(command: Sequence[str], line: int | None) -> bytes:
    """Hash a command. For a batch file's line, omit the shell, so that `--resume` works with any shell."""
    words = command if line is None else ("", *command[-1:])
    text = "\0".join(map(portable, words))
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=16).digest()


def tasks_of(commands: Iterable[tuple[Command, int | None]]) -> Iterator[Task]:
    """Yield a numbered task for each command of a file or a grid."""
    seen: Counter[bytes] = Counter()
    for number, (command, line) in enumerate(commands, 1):
        digest = digest_of(command, line)
        seen[digest] += 1
        yield Task(number, line, command, Identity(digest, seen[digest]))
