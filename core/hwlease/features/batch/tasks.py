"""The jobs of a batch, and what makes one the same job in a later batch."""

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
    """A file or a grid. It gives each command with its line, if it has one, as often as it is asked."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[Command, int | None]]: ...


class Identity(NamedTuple):
    """What survives the editing of a batch file: not a job's place, but its words."""

    digest: bytes
    repeat: int
    """1 for the first job with this command, 2 for the second, and so on."""


class Task(NamedTuple):
    """A job that is yet to be run."""

    number: int
    line: int | None
    command: Command
    identity: Identity

    @property
    def text(self) -> str:
        """As one would type it."""
        return shlex.join(self.command) if self.line is None else os.fsencode(self.command[-1]).decode()

    @property
    def log_name(self) -> str:
        # With the digest, a job that moves to another's place does not get the other's log.
        return f"{self.number:04}-{self.identity.digest[:4].hex()}.log"


def digest_of(command: Sequence[str], line: int | None) -> bytes:
    """A file's line is the same job whichever shell runs it."""
    words = command if line is None else ("", *command[-1:])
    return hashlib.blake2b("\0".join(words).encode(errors="surrogateescape"), digest_size=16).digest()


def tasks_of(source: Iterable[tuple[Command, int | None]]) -> Iterator[Task]:
    seen: Counter[bytes] = Counter()
    for number, (command, line) in enumerate(source, 1):
        digest = digest_of(command, line)
        seen[digest] += 1
        yield Task(number, line, command, Identity(digest, seen[digest]))
