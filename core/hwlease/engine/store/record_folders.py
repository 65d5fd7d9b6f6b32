"""Writing records when the store's file system is full, as happens when data loaders fill /dev/shm.

A full tmpfs refuses to write data, but can still create empty files. So the record becomes a directory of
empty files, whose names hold the record's text in pieces: `VERSION.COUNT.NUMBER.BASE64`.
"""

from __future__ import annotations

import base64
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice

_PIECE_LENGTH = 220
"""The characters of text in each file's name. A whole name must stay under Linux's limit of 255 bytes."""
_MOST_PIECES = 8192


def write(path: str, text: str, is_private: bool) -> None:
    """Create or replace a record. The old version is removed last, so readers never find only a part."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    encoded, version = base64.urlsafe_b64encode(text.encode()).decode(), os.urandom(4).hex()
    pieces = [encoded[start : start + _PIECE_LENGTH] for start in range(0, len(encoded), _PIECE_LENGTH)]
    with _opened(path) as fd:
        if os.fstat(fd).st_uid != os.geteuid():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        os.fchmod(fd, 0o700 if is_private else 0o755)
        old_names = _names(fd)
        for number, piece in enumerate(pieces):
            os.mknod(f"{version}.{len(pieces)}.{number:04}.{piece}", dir_fd=fd)
        for name in old_names:
            os.unlink(name, dir_fd=fd)


def read(fd: int) -> bytes:
    """Return the text of the record whose directory is `fd`. Raises `ValueError` if pieces are missing."""
    for (_, count), group in groupby(sorted(_names(fd)), key=lambda name: name.split(".")[:2]):
        pieces = [name.rpartition(".")[2] for name in group]
        if len(pieces) == int(count):
            return base64.urlsafe_b64decode("".join(pieces))
    raise ValueError("the record is incomplete")


def remove(path: str) -> None:
    """Remove a record, and ignore failures."""
    with suppress(OSError), _opened(path) as fd:
        for name in _names(fd):
            os.unlink(name, dir_fd=fd)
        os.rmdir(path)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield fd
    finally:
        os.close(fd)


def _names(fd: int) -> list[str]:
    with os.scandir(fd) as entries:
        return [entry.name for entry in islice(entries, _MOST_PIECES)]
