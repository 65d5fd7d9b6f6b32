"""FlagOS's lock files, which hold a pid on one line and a time on the next.

Leases keep hwlease's users apart. These files are needed only to exclude programs that still use FlagOS's own
device manager, called FlagOS programs here.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from hwlease._base.procfs import read_process
from hwlease.errors import Error

# A FlagOS program creates its file before it writes the pid, so an empty file is read again after this delay.
_REREAD_DELAY_S = 0.02


class LockFile:
    """The lock file of one device. It is held for as long as the process that it names is alive."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self.path = os.path.join(folder, f"gpu_{name.replace('/', '_')}.lock")

    def is_held(self) -> bool:
        try:
            pid = self._pid()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:
            # Another user's file may be unreadable because of a strict umask, so assume that it is held.
            return True
        return pid is not None and _is_alive(pid)

    def _pid(self) -> int | None:
        fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not (text := os.read(fd, 256)):
                time.sleep(_REREAD_DELAY_S)
                text = os.read(fd, 256)
        finally:
            os.close(fd)
        first = text.strip().partition(b"\n")[0].strip()
        return int(first) if first.isdigit() and 0 < int(first) < 2**31 else None

    def take(self) -> bool:
        """Write this process's pid to the file unless it is held, and return whether that succeeded.

        The caller must hold the device's lease, so that only a FlagOS program can compete for the file.
        """
        if self.is_held():
            return False
        # Remove a stale lock file. Errors can be ignored here, since the `open` below then fails too.
        with suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
            os.unlink(self.path)
        try:
            with open(self.path, "x") as file:
                file.write(f"{os.getpid()}\n{time.time()}\n")
                file.flush()
                # Make the file readable by all, since a FlagOS program takes an unreadable file for stale.
                os.fchmod(file.fileno(), 0o644)
        except FileExistsError:
            return False
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}; choose another lock_dir") from None
        return True

    def release(self) -> None:
        """Remove the file, unless a FlagOS program has replaced it with its own."""
        with suppress(OSError):
            if self._pid() == os.getpid():
                os.unlink(self.path)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        # The process exists, and belongs to another user.
        pass
    return not ((process := read_process(pid)) and process.zombie)
