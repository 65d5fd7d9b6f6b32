"""The store directory and the operations on its files, in format 1 (docs/reference/formats.md).

The files describe leases, order the queue and wake waiters. Only claims keep two jobs off one device. Any
user can write to the directory, so this module follows no link, limits the size of what it reads, and treats
a damaged file as missing.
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

# A file's name starts with one of these prefixes.
LEASE = "lease1."
HOLDER = "hold1."
REQUEST = "request1."
WAITER = "wait1."
STOP = "stop1."
DRAFT = "draft1."

FORMAT_DIR = "format1"

if sys.platform != "win32":
    _OPEN_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
    _OPEN_UNTRUSTED = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def new_id() -> str:
    """Return a random id for a lease or a waiter."""
    return os.urandom(6).hex()


def is_id(text: str) -> bool:
    """Return whether the text has the form of an id, which makes it safe to use in a file name."""
    return len(text) == 12 and not text.strip("0123456789abcdef")


def is_empty(listing: list[str]) -> bool:
    """Return whether a listing of the store has no more than a new store has."""
    return listing in ([], [FORMAT_DIR])


def user_name(uid: int) -> str:
    """Return the name of the user who owns a record, or the number if this host has no such user."""
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Store:
    """The directory that all users share, which `HWLEASE_DIR` names.

    Every operation goes by path and no descriptor is kept, because the directory may be deleted and created
    again at any time.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        chosen_path = environ.get("HWLEASE_DIR")
        # Any user could put a symbolic link at the default path, so only a path from HWLEASE_DIR may be a
        # link.
        folder, name = os.path.split(os.path.realpath(chosen_path) if chosen_path else DEFAULT_PATH)
        self._parent, self._prefix = os.path.realpath(folder), f"{name}|"
        self.path = os.path.join(self._parent, name)

    def claims(self, create: bool = False) -> Claims:
        """Open the store for setting and checking claims.

        Without `create`, a missing store is left missing.
        """
        directories = []
        try:
            if directory := self._open_directory(create):
                directories.append((directory, ""))
            with suppress(PermissionError, FileNotFoundError):
                directories.append((CloseOnForkFd.open(self._parent, _OPEN_DIRECTORY), self._prefix))
        except OSError as error:
            Claims(directories).close()
            self.fail(error)
        return Claims(directories)

    def _open_directory(self, create: bool) -> CloseOnForkFd | None:
        while True:
            try:
                return CloseOnForkFd.open(self.path, _OPEN_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:
                if not create:
                    return None
            self.create()

    def create(self) -> None:
        """Create the store, unless another process does so first.

        It is prepared under another name and then renamed, so it never exists with a wrong mode, even if this
        process is killed or has a strict umask.
        """
        os.makedirs(self._parent, exist_ok=True)
        draft = f"{self.path}.{new_id()}"
        os.mkdir(draft)
        # A store must never be empty. Otherwise a racing process's rename would replace it, locks and all.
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
        """Raise an `Error` that explains a failed operation on the store, and how to fix it."""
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

    def listing(self) -> list[str]:
        """Return the names of the store's files. Only this package's functions interpret them."""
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
        """Remove files and ignore failures.

        Another user's files stay until a process of that user removes them.
        """
        for name in names:
            with suppress(OSError):
                os.unlink(f"{self.path}/{name}")

    def write(self, name: str, text: str) -> None:
        """Create a record.

        A process that reads it half written fails to parse it, and treats it as missing.
        """
        fd = os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        try:
            os.fchmod(fd, 0o644)
            os.write(fd, text.encode())
        finally:
            os.close(fd)

    def replace(self, name: str, text: str) -> None:
        """Create or replace a record atomically."""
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
        """Return a record and its owner's uid, or None unless the file is small and holds a JSON object."""
        try:
            fd = os.open(f"{self.path}/{name}", os.O_RDONLY | _OPEN_UNTRUSTED)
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
        """Create a FIFO and hold it open. Its watchers wake once every process has closed it or died."""
        os.mkfifo(f"{self.path}/{name}", 0o600)
        try:
            fifo = CloseOnForkFd.open(f"{self.path}/{name}", os.O_RDWR | _OPEN_UNTRUSTED)
        except OSError:
            self.remove(name)
            raise
        os.fchmod(fifo.fd, 0o622)
        return fifo

    def watch(self, name: str) -> CloseOnForkFd | None:
        """Open another process's FIFO for polling. Return None if its owner is gone or it is not a FIFO."""
        try:
            fifo = CloseOnForkFd.open(f"{self.path}/{name}", os.O_WRONLY | _OPEN_UNTRUSTED)
        except OSError as error:
            explain_exhaustion(error)
            return None
        if stat.S_ISFIFO(os.fstat(fifo.fd).st_mode):
            return fifo
        fifo.close()
        return None

    def ask_to_stop(self, lease_id: str) -> None:
        """Ask the job or waiter with this id to stop. Raises `OSError`.

        The stop request is a directory, whose owner proves who asked. A file would not, because another user
        could make a hard link to any file of ours.
        """
        with suppress(FileExistsError):
            os.mkdir(f"{self.path}/{STOP}{lease_id}")

    def is_asked_to_stop(self, lease_id: str) -> bool:
        """Return whether this same user has asked the job or waiter to stop."""
        found = self.stat(STOP + lease_id)
        return found is not None and _is_own_directory(found)

    def stop_obstacle(self, lease_id: str) -> str | None:
        """Return the path of anything that has the stop request's name, but would not be obeyed."""
        found = self.stat(STOP + lease_id)
        return f"{self.path}/{STOP}{lease_id}" if found and not _is_own_directory(found) else None

    def forget_stop(self, lease_id: str) -> None:
        """Remove the stop request, if there is one."""
        with suppress(OSError):
            os.rmdir(f"{self.path}/{STOP}{lease_id}")


def _is_own_directory(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
