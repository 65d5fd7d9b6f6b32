"""The store directory and the operations on its files, in format 1 (docs/reference/store.md).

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
from typing import TYPE_CHECKING, Any, NoReturn

from hwlease._base.descriptors import CloseOnForkFd, explain_exhaustion
from hwlease._base.files import absolute, make_folders
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.model import ClaimNames
from hwlease.errors import Error

if TYPE_CHECKING:
    from hwlease.framework.inventory import Inventory
    from hwlease.records import Device

DEFAULT_PATH = "/dev/shm/hwlease"
LARGEST_RECORD_BYTES = 1 << 20

# A file's name starts with one of these prefixes.
LEASE = "lease1."
HOLDER = "hold1."
REQUEST = "request1."
WAITER = "wait1."
DEFERRED = "after1."
BATCH = "batch1."
STOP = "stop1."
DRAFT = "draft1."
PRIVATE = "private1."
"""The prefix of a record's private file, which holds what only the record's owner may read.

The rest of the file's name is the name of the record.
"""
READINGS = "readings1."
"""The folder `readings1.UID` holds the readings that one user's processes share."""

FORMAT_DIR = "format1"

RecordTexts = tuple[str, str | None]
"""The text of a record, and the text of its private file or None if the record needs no such file."""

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
    """Return whether a listing of the store has no file of a lease or a waiter."""
    return all(name == FORMAT_DIR or name.startswith(READINGS) for name in listing)


def is_full(error: OSError) -> bool:
    """Return whether an operation failed because the store's file system has no room."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def user_name(uid: int) -> str:
    """Return the name of the user who owns a record, or the uid if this host has no such user."""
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
        if chosen_path and not os.path.isabs(chosen_path):
            chosen_path = os.path.join(absolute(os.curdir), chosen_path)
        # Any user could put a symbolic link at the default path, so only a path from HWLEASE_DIR may be a
        # link.
        folder, name = os.path.split(os.path.realpath(chosen_path) if chosen_path else DEFAULT_PATH)
        self._parent, self._prefix = os.path.realpath(folder), f"{name}|"
        self.path = os.path.join(self._parent, name)

    def claims(self, create: bool = False, inventory: Inventory | None = None) -> Claims:
        """Open the store for setting and checking claims.

        Without `create`, a missing store is left missing. Pass `inventory` to claim or check devices,
        because it names the container files on which devices are claimed too.
        """
        paths = [path for each in inventory.backends for path in each.container_files] if inventory else ()
        if paths:
            from hwlease.engine.store.container_files import ClaimsWithContainerFiles
        directories = []
        try:
            if directory := self._open_directory(create):
                directories.append((directory, ""))
            with suppress(PermissionError, FileNotFoundError):
                directories.append((CloseOnForkFd.open(self._parent, _OPEN_DIRECTORY), self._prefix))
        except BaseException as error:
            Claims(directories).close()
            if isinstance(error, OSError):
                self.fail(error)
            raise
        return ClaimsWithContainerFiles(directories, paths, self.path) if paths else Claims(directories)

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

        The directory is prepared under another name and then renamed, so the store never has a wrong mode,
        even if this process is killed or has a strict umask.
        """
        # Every user must be able to reach the store, and to open its parent directory for their claims.
        make_folders(self._parent, 0o755)
        draft = f"{self.path}.{new_id()}"
        try:
            os.mkdir(draft)
            os.chmod(draft, 0o700)
            # A store must never be empty, because `rename` replaces an empty directory. A process that lost
            # the race to create the store would otherwise replace it, and hide the locks on it.
            make_folders(f"{draft}/{FORMAT_DIR}", 0o755)
            os.chmod(f"{draft}/{FORMAT_DIR}", 0o755)
            os.chmod(draft, 0o1777)
            os.rename(draft, self.path)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY and not os.path.isdir(self.path):
                raise
        finally:
            for folder in (f"{draft}/{FORMAT_DIR}", draft):
                with suppress(OSError):
                    os.rmdir(folder)

    def fail(self, error: OSError) -> NoReturn:
        """Raise an `Error` that explains a failed operation on the store, and how to fix it."""
        explain_exhaustion(error)
        if is_full(error):
            raise Error(f"cannot use the lease store {self.path}: {self._how_to_make_room()}") from None
        raise Error(
            f"cannot use the lease store {self.path}: {error.strerror}; it must be a local directory that "
            "everyone who shares the devices can write to (mode 1777), and HWLEASE_DIR names another"
        ) from None

    def _how_to_make_room(self) -> str:
        return f"its file system is full; delete files there (see `df {self._parent}` and `df -i`)"

    def leased_in_other_containers(self, inventory: Inventory) -> list[Device]:
        """Return the devices that containers with a store of their own have leased, whole or in part."""
        with self.claims(inventory=inventory) as claims:
            return [
                device
                for device in inventory.devices
                if claims.units_in_other_containers(ClaimNames.of(device).checked)
            ]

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
        room = os.statvfs(self.path)
        # A file system without a limit reports a total of 0.
        if room.f_files and not room.f_favail:
            return False, f"{self._how_to_make_room()}. Until then new leases have no name, and no queue"
        if room.f_blocks and not room.f_bavail:
            return False, f"{self._how_to_make_room()}. Leasing goes on, except with earlier releases"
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

        The store has the sticky bit, so removing another user's file fails. That user removes it later.
        """
        for name in names:
            try:
                os.unlink(f"{self.path}/{name}")
            except IsADirectoryError:
                from hwlease.engine.store import record_folders

                record_folders.remove(f"{self.path}/{name}")
            except OSError:
                pass

    def remove_record(self, name: str) -> None:
        self.remove(PRIVATE + name, name)

    def write(self, name: str, texts: RecordTexts) -> None:
        """Create a record, and its private file.

        This is not atomic, but a half-written record is invalid JSON, which readers treat as missing.
        """
        public_text, private_text = texts
        self._create(name, public_text, 0o644)
        self.add_private(name, private_text)

    def add_private(self, name: str, text: str | None) -> None:
        """Create a record's private file if it is missing. Failures are ignored, as the file is optional."""
        if text is not None:
            with suppress(OSError):
                self._create(PRIVATE + name, text, 0o600)

    def replace(self, name: str, text: str) -> None:
        """Create or replace a record atomically."""
        draft = DRAFT + new_id()
        try:
            self._write_file(draft, text, 0o644)
            self.rename(draft, name)
        except BaseException as error:
            self.remove(draft)
            if not isinstance(error, OSError) or not (is_full(error) or error.errno == errno.EISDIR):
                raise
            self._write_folder(name, text, 0o644)

    def _create(self, name: str, text: str, mode: int) -> None:
        try:
            self._write_file(name, text, mode)
        except OSError as error:
            if not is_full(error):
                raise
            self._write_folder(name, text, mode)

    def _write_file(self, name: str, text: str, mode: int) -> None:
        fd = os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            os.fchmod(fd, mode)
            data = text.encode()
            while data:
                data = data[os.write(fd, data) :]
        finally:
            os.close(fd)

    def _write_folder(self, name: str, text: str, mode: int) -> None:
        """Write a record on a full file system. If even empty files cannot be created, skip the record."""
        from hwlease.engine.store import record_folders

        with suppress(OSError):
            os.unlink(f"{self.path}/{name}")
        try:
            record_folders.write(f"{self.path}/{name}", text, is_private=mode == 0o600)
        except OSError as error:
            if not is_full(error):
                raise
            self.remove(name)

    def rename(self, draft: str, name: str) -> None:
        os.rename(f"{self.path}/{draft}", f"{self.path}/{name}")

    def restore_lease_record(self, lease_id: str, texts: RecordTexts) -> None:
        """Write a lease's record again if someone has deleted it, or the whole store."""
        if self.stat(name := LEASE + lease_id) is None:
            with suppress(OSError, Error):
                self.claims(create=True).close()
                self.write(name, texts)

    def read(self, name: str) -> tuple[dict[str, Any], int] | None:
        """Return a record and its owner's uid, or None unless the file is small and holds a JSON object."""
        try:
            fd = os.open(f"{self.path}/{name}", os.O_RDONLY | _OPEN_UNTRUSTED)
        except OSError as error:
            explain_exhaustion(error)
            return None
        try:
            status = os.fstat(fd)
            if stat.S_ISDIR(status.st_mode):
                from hwlease.engine.store import record_folders

                record = json.loads(record_folders.read(fd))
            elif stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_RECORD_BYTES:
                record = json.loads(os.read(fd, status.st_size))
            else:
                return None
        except (OSError, ValueError, RecursionError):
            return None
        finally:
            os.close(fd)
        return (record, status.st_uid) if isinstance(record, dict) else None

    def make_fifo(self, name: str) -> CloseOnForkFd:
        """Create a FIFO and hold it open. Waiters that `watch` it wake when its last holder closes it."""
        path = f"{self.path}/{name}"
        os.mkfifo(path, 0o600)
        try:
            fifo = CloseOnForkFd.open(path, os.O_RDWR | _OPEN_UNTRUSTED)
        except PermissionError:
            # The umask has taken away even the owner's permissions.
            os.chmod(path, 0o600)
            fifo = CloseOnForkFd.open(path, os.O_RDWR | _OPEN_UNTRUSTED)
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
        """Ask this user's job or waiter to stop, without recording who asked or why. Raises `OSError`.

        The stop request is a directory, whose owner proves who asked. A file's owner would prove nothing,
        because another user could make a hard link to any file of ours.
        """
        with suppress(FileExistsError):
            os.mkdir(f"{self.path}/{STOP}{lease_id}")

    def is_asked_to_stop(self, lease_id: str) -> bool:
        """Return whether this same user, or root in this user's name, has asked the job or waiter to stop."""
        found = self.stat(STOP + lease_id)
        return found is not None and stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()

    def forget_stop(self, lease_id: str) -> None:
        """Remove the stop request, if there is one."""
        self.remove(STOP + lease_id)
