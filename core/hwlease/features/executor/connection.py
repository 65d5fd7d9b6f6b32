"""The connection between the program and a worker, which carries messages of any size."""

from __future__ import annotations

import os
import struct
from collections import deque
from collections.abc import Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

_HEADER = struct.Struct("!BQ")
"""Each message begins with its kind and the length of its body."""
_MOST_PIECES_PER_WRITE = 64


class Kind(IntEnum):
    """What a message holds. The program sends the first two kinds, and a worker answers each task."""

    CONTEXT = 0
    TASK = 1
    RETURNED = 2
    RAISED = 3
    EXITING = 4
    """The task tried to end its process, as with `sys.exit`, so the worker takes no more tasks."""
    SIGNALLED = 5
    """The task has handled a SIGTERM, so the worker takes no more tasks.

    This message is empty, and the task's answer follows it.
    """


class Message(NamedTuple):
    """A message that has arrived whole."""

    kind: Kind
    body: bytearray


class Connection:
    """Reads and writes messages on a socket.

    On a non-blocking socket, `flush` and `receive` may raise `BlockingIOError`, and the next call continues
    where they stopped. So a gigabyte on its way to or from one worker does not delay the other workers.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._unsent: deque[memoryview] = deque()
        self._kind: Kind | None = None
        """The kind of the message that is being read, or None until its header has been read."""
        self._buffer, self._filled = bytearray(_HEADER.size), 0

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def queue(self, kind: Kind, pieces: Sequence[bytes | memoryview]) -> None:
        """Add a message to those that `flush` sends. Its body is the pieces, one after another."""
        self._unsent.append(memoryview(_HEADER.pack(kind, sum(map(len, pieces)))))
        self._unsent.extend(memoryview(piece) for piece in pieces if piece)

    def flush(self) -> None:
        """Send the queued messages. Raises `ConnectionError` if the other end is closed."""
        while unsent := self._unsent:
            sent = os.writev(self.fd, list(islice(unsent, _MOST_PIECES_PER_WRITE)))
            while unsent and sent >= len(unsent[0]):
                sent -= len(unsent.popleft())
            if sent:
                unsent[0] = unsent[0][sent:]

    def receive(self) -> Message:
        """Return the next message.

        Raises:
            EOFError: The other end is closed.
            ConnectionResetError: The other end was closed before it had read all that was sent to it.
        """
        if self._kind is None:
            kind, size = _HEADER.unpack(self._fill())
            self._kind, self._buffer, self._filled = Kind(kind), bytearray(size), 0
        message = Message(self._kind, self._fill())
        self._kind, self._buffer, self._filled = None, bytearray(_HEADER.size), 0
        return message

    def _fill(self) -> bytearray:
        while self._filled < len(self._buffer):
            if not (count := os.readv(self.fd, [memoryview(self._buffer)[self._filled :]])):
                raise EOFError
            self._filled += count
        return self._buffer
