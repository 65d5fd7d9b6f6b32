"""The store directory, in format 1 (docs/reference/formats.md).

Its files only describe, order and wake; safety rests on claims alone. Anyone may have written them, so they
are never followed, never read without a bound, and never needed.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from hwlease._base.descriptors import CloseOnForkFd, explain_exhaustion
from hwlease.engine.store.claims import Claims
from hwlease.errors import Error

DEFAULT_PATH = "/dev/shm/hwlease"
LARGEST_RECORD_BYTES = 1 << 20

LEASE, HOLDER, REQUEST, WAITER, STOP, DRAFT = "lease1.", "hold1.", "request1.", "wait1.", "stop1.", "draft1."
FORMAT_DIR = "format1"

if sys.platform != "win32":
    _DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
    _UNTRUSTED = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def new_id() -> str:
    return os.urandom(6).hex()


def is_id(text: str) -> bool:
    return len(text) == 12 and not text.strip("0123456789abcdef")


class Store:
    """Always reached by path, since the directory may have been deleted and made again."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        chosen = environ.get("HWLEASE_DIR")
        # Anyone can plant a link at the default path, so only a path that the user chose may be one.
        folder, name = os.path.split(os.path.realpath(chosen) if chosen else DEFAULT_PATH)
        self._parent, self._prefix = os.path.realpath(folder), f"{name}|"
        self.path = os.path.join(self._parent, name)

    def claims(self, create: bool = False) -> Claims:
        """A claimant of its own. Without `create`, a store that does not exist just shows no claims."""
        places = []
        try:
            if directory := self._open_directory(create):
                places.append((directory, ""))
            with suppress(PermissionError, FileNotFoundError):
                places.append((CloseOnForkFd.open(self._parent, _DIRECTORY), self._prefix))
        except OSError as error:
            Claims(places).close()
            self.fail(error)
        return Claims(places)

    def _open_directory(self, create: bool) -> CloseOnForkFd | None:
        while True:
            try:
                return CloseOnForkFd.open(self.path, _DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:
                if not create:
                    return None
            self.create()

    def create(self) -> None:
        """The directory appears with its final mode, whatever the umask and wherever this is killed."""
        os.makedirs(self._parent, exist_ok=True)
        draft = f"{self.path}.{new_id()}"
        os.mkdir(draft)
        # Not empty, since renaming would replace an empty directory that a racer has just put in place.
        os.mkdir(f"{draft}/{FORMAT_DIR}")
        os.chmod(f"{draft}/{FORMAT_DIR}", 0o755)
        os.chmod(draft, 0o1777)
        try:
            os.rename(draft, self.path)
        except OSError as error:
            os.rmdir(f"{draft}/{FORMAT_DIR}")
            os.rmdir(draft)
            if error.errno != errno.ENOTEMPTY and not os.path.isdir(self.path):
                raise

    def fail(self, error: OSError) -> NoReturn:
        explain_exhaustion(error)
        raise Error(
            f"cannot use the lease store {self.path}: {error.strerror}; it must be a local directory that "
            "everyone who shares the devices can write to (mode 1777), and HWLEASE_DIR names another"
        ) from None

    def diagnose(self) -> tuple[bool, str]:
        """Create the store if it is missing, and return whether this user can use it, with an explanation."""
        try:
            self.claims(create=True).close()
        except Error as error:
            return False, str(error)
        if not os.access(self.path, os.W_OK | os.X_OK):
            return (
                False,
                "you cannot write to it; its owner can `chmod 1777` it, or HWLEASE_DIR names another",
            )
        if stat.S_IMODE(os.stat(self.path).st_mode) & 0o1007 == 0o1007:
            return True, "every user can share it"
        return True, "its mode is not 1777, so some users cannot share it"

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []
        except OSError as error:
            self.fail(error)

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.path}/{name}")
        except OSError:
            return None

    def remove(self, *names: str) -> None:
        """As far as possible: another user's leftovers stay until that user passes by."""
        for name in names:
            with suppress(OSError):
                os.unlink(f"{self.path}/{name}")

    def write(self, name: str, text: str) -> None:
        """Create a record. A reader who comes too early finds it unreadable, which is like absent."""
        fd = os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        try:
            os.fchmod(fd, 0o644)
            os.write(fd, text.encode())
        finally:
            os.close(fd)

    def replace(self, name: str, text: str) -> None:
        draft = DRAFT + new_id()
        self.write(draft, text)
        self.rename(draft, name)

    def rename(self, draft: str, name: str) -> None:
        try:
            os.rename(f"{self.path}/{draft}", f"{self.path}/{name}")
        except OSError:
            self.remove(draft)
            raise

    def restore_lease_record(self, lease_id: str, text: str) -> None:
        """Write a lease's record again if someone has deleted it, or the whole store."""
        if self.stat(name := LEASE + lease_id) is None:
            with suppress(OSError, Error):
                self.claims(create=True).close()
                self.write(name, text)

    def read(self, name: str) -> tuple[dict[str, Any], int] | None:
        """A record and the uid of its owner, or None if it is not a small file that holds a JSON object."""
        try:
            fd = os.open(f"{self.path}/{name}", os.O_RDONLY | _UNTRUSTED)
        except OSError as error:
            explain_exhaustion(error)
            return None
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_RECORD_BYTES:
                return None
            record = json.loads(os.read(fd, status.st_size))
        except (OSError, ValueError, RecursionError):
            return None
        finally:
            os.close(fd)
        return (record, status.st_uid) if isinstance(record, dict) else None

    def make_fifo(self, name: str) -> CloseOnForkFd:
        """A FIFO that tells whoever watches it when its last holder has closed it or died."""
        os.mkfifo(f"{self.path}/{name}", 0o600)
        try:
            fifo = CloseOnForkFd.open(f"{self.path}/{name}", os.O_RDWR | _UNTRUSTED)
        except OSError:
            self.remove(name)
            raise
        os.fchmod(fifo.fd, 0o622)
        return fifo

    def watch(self, name: str) -> CloseOnForkFd | None:
        """Someone's FIFO, opened to sleep on; None if its owner is gone, or it is no FIFO."""
        try:
            fifo = CloseOnForkFd.open(f"{self.path}/{name}", os.O_WRONLY | _UNTRUSTED)
        except OSError as error:
            explain_exhaustion(error)
            return None
        if stat.S_ISFIFO(os.fstat(fifo.fd).st_mode):
            return fifo
        fifo.close()
        return None

    def ask_to_stop(self, lease_id: str) -> None:
        """Raises OSError. A directory, because nobody else can make one that its owner seems to have made."""
        with suppress(FileExistsError):
            os.mkdir(f"{self.path}/{STOP}{lease_id}")

    def is_asked_to_stop(self, lease_id: str) -> bool:
        found = self.stat(STOP + lease_id)
        return found is not None and stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()

    def forget_stop(self, lease_id: str) -> None:
        with suppress(OSError):
            os.rmdir(f"{self.path}/{STOP}{lease_id}")
