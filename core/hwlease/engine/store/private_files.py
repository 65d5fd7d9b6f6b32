"""Files through which the processes of one user share a value that is slow to get, such as a reading.

The files are in a folder of the store that only that user can open. They are no part of the store's format: a
file is read only by the installation that wrote it, and a lost file only costs another call to the driver.
"""

from __future__ import annotations

import _pickle as pickle
import fcntl
import os
import stat
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.files import make_folders
from hwlease._base.waits import Sleep, Wait, together
from hwlease.engine.store.directory import READINGS, Store, new_id
from hwlease.errors import Error

T = TypeVar("T")

PATIENCE_S = 3.0
"""A process that has not renewed its lock for this long, as after Ctrl-Z, loses the lock to another."""
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.005, 0.05
_UNUSED_S = 3600
"""Files that have not been written for this long are deleted, unless they are `lasting`."""
_LASTING = "lasting."


class PrivateFile:
    """One shared value, and a lock that lets only one process at a time compute a new value.

    If the store cannot be used, nothing is saved, and each process computes the value for itself.

    Args:
        store: The store, which is created if it is missing.
        identity: Text that is equal in exactly those processes that may share the value.
        lasting: Whether to keep the file even if it has not been written for an hour.
    """

    def __init__(self, store: Store, identity: str, lasting: bool = False) -> None:
        self._store, self._identity = store, identity.encode(errors="surrogateescape") + b"\0"
        self._name = f"{_LASTING if lasting else ''}{zlib.crc32(self._identity):08x}"
        self._loaded: tuple[object, Any] = (None, None)
        """The inode, mtime and size of the file when it was last read, and the value that it held."""

    def load(self) -> Any:
        """Return the saved value, or None if there is none. This is cheap if the file has not changed."""
        # Unpickling a damaged file can raise any exception.
        with suppress(Exception), open(self._name, "rb", buffering=0, opener=self._opener) as file:
            status = os.fstat(file.fileno())
            version = status.st_ino, status.st_mtime_ns, status.st_size
            if version != self._loaded[0]:
                data = file.readall() if _is_private(status) and stat.S_ISREG(status.st_mode) else b""
                is_ours = data.startswith(self._identity)
                self._loaded = version, pickle.loads(data[len(self._identity) :]) if is_ours else None
            return self._loaded[1]
        return None

    def save(self, value: object) -> None:
        draft = f"draft.{new_id()}"
        with suppress(OSError, Error), closing(self._folder()) as folder:
            try:
                with open(draft, "xb", opener=self._opener) as file:
                    os.fchmod(file.fileno(), 0o600)
                    file.write(self._identity + pickle.dumps(value))
                os.rename(draft, self._name, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder.fd)
                raise

    def share(
        self,
        find: Callable[[], T | None],
        make: Callable[[], Wait[T]],
        patience_s: float = PATIENCE_S,
        on_wait: Callable[[], None] | None = None,
    ) -> Wait[T]:
        """Return a usable saved value. Failing that, compute it, or wait for the process that does so.

        Args:
            find: Returns the saved value if it is usable, for example because it is new enough, or else None.
            make: Computes the value and saves it. It runs under the lock.
            patience_s: How long `make` may block between its sleeps before another process takes the lock.
            on_wait: Is called from time to time while another process has the lock.
        """
        began = time.monotonic()
        while (found := find()) is None:
            try:
                lock = self._try_lock(waited_s=time.monotonic() - began)
            except (OSError, Error):
                return (yield from make())
            if lock:
                with closing(lock):
                    # The last holder may have saved its value just before we got the lock.
                    if (found := find()) is not None:
                        return found
                    made: T = (yield from together([_renew(lock, patience_s), make()], enough=1))[1]
                    return made
            if on_wait:
                on_wait()
            yield Sleep((), min(_SHORTEST_POLL_S + (time.monotonic() - began) / 20, _LONGEST_POLL_S))
        return found

    def _try_lock(self, waited_s: float) -> CloseOnForkFd | None:
        """Return the lock, or None if another process has it. Break a suspended holder's lock."""
        name = f"{self._name}.lock"
        with closing(self._folder()) as folder:
            lock = CloseOnForkFd.open(name, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, folder.fd, 0o600)
            try:
                fcntl.flock(lock.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.fchmod(lock.fd, 0o600)  # The umask may have taken away even the owner's permissions.
                if not os.access(self._name, os.F_OK, dir_fd=folder.fd):
                    _delete_unused(folder.fd)
                return lock
            except BlockingIOError:
                with closing(lock), suppress(FileNotFoundError):
                    status = os.fstat(lock.fd)
                    # `_renew` stores the holder's deadline as the mtime. Wait 1 s before judging by it, since
                    # a process that has only just taken the lock has not set the mtime yet.
                    is_overdue = waited_s > 1 and not 0 < status.st_mtime - time.monotonic() < _UNUSED_S
                    if is_overdue and status.st_nlink:
                        os.unlink(name, dir_fd=folder.fd)
                return None
            except BaseException:
                lock.close()
                raise

    def _opener(self, name: str, flags: int) -> int:
        with closing(self._folder()) as folder:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder.fd)

    def _folder(self) -> CloseOnForkFd:
        """Open this user's folder. Raises `OSError` if another user has made it, or can write to it."""
        path, flags = f"{self._store.path}/{READINGS}{os.geteuid()}", os.O_DIRECTORY | os.O_NOFOLLOW
        try:
            folder = CloseOnForkFd.open(path, flags)
        except FileNotFoundError:
            self._store.claims(create=True).close()
            make_folders(path, 0o700)
            folder = CloseOnForkFd.open(path, flags)
        if not _is_private(os.fstat(folder.fd)):
            folder.close()
            raise PermissionError(path)
        return folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _renew(lock: CloseOnForkFd, patience_s: float) -> Wait[None]:
    """Keep setting the lock file's mtime to the monotonic time until which others should wait for us."""
    while True:
        with suppress(OSError):
            os.utime(lock.fd, (0, time.monotonic() + patience_s))
        yield Sleep((), PATIENCE_S / 3)


def _delete_unused(folder_fd: int) -> None:
    """Delete the files that have not been written for a while.

    Each login session and container writes its own files, which would otherwise pile up after it has ended.
    """
    for name in os.listdir(folder_fd):
        with suppress(OSError):
            age_s = time.time() - os.lstat(name, dir_fd=folder_fd).st_ctime
            if age_s > _UNUSED_S and not name.startswith(_LASTING):
                os.unlink(name, dir_fd=folder_fd)
